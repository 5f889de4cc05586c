// What the collector knows of AArch64. Registers have DWARF's numbers.
enum { FIRST_SAVED = 19, LAST_SAVED = 28, FP = 29, LR = 30, SP = 31, D8 = 72, REGISTERS = 96 };

// What an entry stub pushes: x19-x28, d8-d15, then the frame record.
typedef struct { uintptr_t saved[10], floats[8], fp, lr; } Entry;

// Where an entry keeps a register that calls preserve.
static uintptr_t *place_in(Entry *entry, unsigned reg) {
  if (reg >= D8 && reg < D8 + 8) return &entry->floats[reg - D8];
  return reg >= FIRST_SAVED && reg <= LAST_SAVED ? &entry->saved[reg - FIRST_SAVED] : reg == FP ? &entry->fp : 0;
}

#define EACH_SAVED(op)                                                                                               \
  op " x19, x20, [sp]\n" op " x21, x22, [sp, 16]\n" op " x23, x24, [sp, 32]\n" op " x25, x26, [sp, 48]\n"             \
  op " x27, x28, [sp, 64]\n" op " d8, d9, [sp, 80]\n" op " d10, d11, [sp, 96]\n" op " d12, d13, [sp, 112]\n"          \
  op " d14, d15, [sp, 128]\n" op " x29, x30, [sp, 144]\n"

#define STUB(body) "sub sp, sp, 160\n" EACH_SAVED("stp") "mov x2, sp\nbl " body "\n" EACH_SAVED("ldp") "add sp, sp, 160\nret"
#define LANDING "mov sp, x2\n" EACH_SAVED("ldp") "mov sp, x3\nbr x30"
