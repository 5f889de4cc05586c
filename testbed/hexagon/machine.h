// What the collector knows of Hexagon.
enum { FIRST_SAVED = 16, LAST_SAVED = 27, SP = 29, FP = 30, LR = 31, REGISTERS = 32 };

// What an entry stub pushes: r16-r27, then the frame record.
typedef struct { uintptr_t saved[12], fp, lr; } Entry;

// Where an entry keeps a register that calls preserve.
static uintptr_t *place_in(Entry *entry, unsigned reg) {
  return reg >= FIRST_SAVED && reg <= LAST_SAVED ? &entry->saved[reg - FIRST_SAVED] : reg == FP ? &entry->fp : 0;
}

#define EACH_SAVED(X) X(17:16, 0) X(19:18, 8) X(21:20, 16) X(23:22, 24) X(25:24, 32) X(27:26, 40)
#define SAVE(pair, at) "memd(r29+#" #at ") = r" #pair "\n"
#define RESTORE(pair, at) "r" #pair " = memd(r29+#" #at ")\n"

#define STUB(body) "allocframe(#48)\n" EACH_SAVED(SAVE) "r2 = r29\ncall " body "\n" EACH_SAVED(RESTORE) "dealloc_return"
#define LANDING "r29 = r2\n" EACH_SAVED(RESTORE) "r31:30 = memd(r29+#48)\nr29 = r3\njumpr r31"
