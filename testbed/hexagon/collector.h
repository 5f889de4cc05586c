// A moving collector and unwinder for Hexagon and AArch64, which knows the compiler only through .llvm_stackmaps,
// .eh_frame and .gcc_except_table. Compile it without unwind tables, and link it with collector.ld.
// A missed or stale root reads poison or stops the program.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __aarch64__
#include "../aarch64/machine.h"
#else
#include "machine.h"
#endif

// An object is a header, `refs` references, then `bytes` of plain data.
typedef struct { uint32_t refs, bytes; uintptr_t moved_to, padding; } Header;
typedef struct { uint8_t kind, pad; uint16_t size, reg, pad2; int32_t offset; } Location;
typedef struct { const Location *at; unsigned count; const uint64_t *constants; } Record;
enum { REGISTER = 1, DIRECT, INDIRECT, CONSTANT, CONSTANT_INDEX };
enum { SPACE = 1 << 20, SPACES = 3, LEADING_CONSTANTS = 3, POISON = 0xdb, MAX_ROOTS = 1024 };

// A frame in the middle of a call, with the place of each register that the call preserves.
typedef struct { uintptr_t pc, sp, *place[REGISTERS]; } Frame;
// What .eh_frame says of one address.
typedef struct { uintptr_t start, cfa_register; int32_t cfa_offset, saved_at[REGISTERS]; const uint8_t *pads; } Rules;

extern const uint8_t stack_maps[], frame_tables[], frame_tables_end[];
// Its address is how many registers the program pins. A pad finds in those what was set last.
extern const char pinned_registers[] __attribute__((weak));

static _Alignas(8) char spaces[SPACES][SPACE];
static char *from, *from_end, *next = spaces[0];
static unsigned collections, register_roots, stack_roots;

static void fail(const char *why) { printf("collector: "), printf(why), printf("\n"), exit(1); }
static size_t round8(size_t n) { return (n + 7) & -8; }
static size_t size_of(const Header *h) { return sizeof *h + round8(sizeof(void *) * h->refs + h->bytes); }

static uint32_t fixed(const uint8_t **p, int bytes) {
  uint32_t value = 0;
  memcpy(&value, *p, bytes);
  *p += bytes;
  return value;
}

static int32_t leb(const uint8_t **p, int is_signed) {
  uint32_t value = 0, shift = 0;
  do value |= (**p & 127u) << shift, shift += 7; while (*(*p)++ & 128);
  return is_signed && shift < 32 ? (int32_t)(value << (32 - shift)) >> (32 - shift) : (int32_t)value;
}

static uintptr_t relative(const uint8_t **p) {
  uintptr_t here = (uintptr_t)*p, distance = (int32_t)fixed(p, 4);
  return distance ? here + distance : 0;
}

// Follows call frame instructions as far as the call that returns to `pc`.
static void interpret(const uint8_t *p, const uint8_t *end, uintptr_t pc, int32_t factor, Rules *rules) {
  for (uintptr_t at = rules->start; p < end && at < pc;) {
    uint8_t op = *p++, reg;
    if (op >> 6 == 1) at += op & 63;
    else if (op >> 6 == 2) rules->saved_at[op & 31] = leb(&p, 0) * factor;
    else if (op >= 2 && op <= 4) at += fixed(&p, 1 << (op - 2));
    else if (op == 6) rules->saved_at[leb(&p, 0)] = 0;
    else if (op == 12) rules->cfa_register = leb(&p, 0), rules->cfa_offset = leb(&p, 0);
    else if (op == 14) rules->cfa_offset = leb(&p, 0);
    else if (op == 17) reg = leb(&p, 0), rules->saved_at[reg] = leb(&p, 1) * factor;
    else if (op == 18) rules->cfa_register = leb(&p, 0), rules->cfa_offset = leb(&p, 1) * factor;
    else if (op) fail("unknown call frame instruction");
  }
}

static int find_rules(uintptr_t pc, Rules *rules) {
  for (const uint8_t *p = frame_tables, *end; p < frame_tables_end; p = end) {
    uint32_t length = fixed(&p, 4), back = length ? fixed(&p, 4) : 0;
    end = length ? p - 4 + length : p;
    if (!back) continue;
    const uint8_t *common = p - 4 - back;
    uintptr_t start = relative(&p), size = fixed(&p, 4), extra = leb(&p, 0);
    if (pc - 1 - start >= size) continue;
    const uint8_t *pads = p, *common_end = common + 4 + *(const uint32_t *)common;
    *rules = (Rules){.start = start, .pads = extra ? (const uint8_t *)relative(&pads) : 0};
    for (common += 9; *common++;) {}
    leb(&common, 0);
    int32_t factor = leb(&common, 1);
    common++;
    uint32_t common_extra = leb(&common, 0);
    interpret(common + common_extra, common_end, pc, factor, rules);
    interpret(p + extra, end, pc, factor, rules);
    return 1;
  }
  return 0;
}

static Frame caller_of(Entry *entry) {
  Frame frame = {entry->lr, (uintptr_t)(entry + 1)};
  for (int reg = 0; reg < REGISTERS; reg++) frame.place[reg] = place_in(entry, reg);
  return frame;
}

static uintptr_t *place_of(Frame *frame, unsigned reg) {
  if (reg == SP) return &frame->sp;
  if (reg >= REGISTERS || reg == LR || !frame->place[reg]) fail("location in a register that the call clobbers");
  return frame->place[reg];
}

// Moves to the caller, unless this frame has no unwind information, as main has none.
static int step(Frame *frame) {
  Rules rules;
  if (!find_rules(frame->pc, &rules)) return 0;
  if (!rules.saved_at[LR]) fail("a function calls without saving the link register");
  uintptr_t cfa = *place_of(frame, rules.cfa_register) + rules.cfa_offset;
  for (int reg = 0; reg < REGISTERS; reg++)
    if (rules.saved_at[reg]) frame->place[reg] = (uintptr_t *)(cfa + rules.saved_at[reg]);
  frame->pc = *frame->place[LR], frame->sp = cfa;
  return 1;
}

static int find_record(uintptr_t pc, Record *record) {
  if (stack_maps[0] != 3) fail("stack map version is not 3");
  const uint32_t *counts = (const uint32_t *)(stack_maps + 4);
  const uint64_t *functions = (const uint64_t *)(stack_maps + 16), *constants = functions + 3 * counts[0];
  const char *p = (const char *)(constants + counts[1]);
  for (uint32_t f = 0; f < counts[0]; f++)
    for (uint32_t r = 0; r < functions[3 * f + 2]; r++) {
      *record = (Record){(const Location *)(p + 16), *(const uint16_t *)(p + 14), constants};
      if (functions[3 * f] + *(const uint32_t *)(p + 8) == pc) return 1;
      p += round8(16 + 12 * record->count);
      p += round8(4 + 4 * *(const uint16_t *)(p + 2));
    }
  return 0;
}

static uint64_t load(Frame *frame, const Record *record, const Location *at) {
  if (at->kind == CONSTANT) return (int64_t)at->offset;
  if (at->kind == CONSTANT_INDEX) return record->constants[at->offset];
  uint64_t value = *place_of(frame, at->reg), kept = at->size < 8 ? (1ull << 8 * at->size) - 1 : ~0ull;
  if (at->kind == DIRECT) return (uintptr_t)value + at->offset;
  if (at->kind == INDIRECT) memcpy(&value, (char *)(uintptr_t)value + at->offset, at->size);
  else if (at->size > sizeof(void *)) value |= (uint64_t)*place_of(frame, at->reg + 1) << 32;
  return value & kept;
}

static void store(Frame *frame, const Location *at, uintptr_t value) {
  if (at->kind == REGISTER) register_roots++, *place_of(frame, at->reg) = value;
  if (at->kind == INDIRECT) stack_roots++, *(uintptr_t *)(*place_of(frame, at->reg) + at->offset) = value;
}

static uintptr_t forward(uintptr_t ref) {
  if (ref == 0 || ref == 0xfefefefe || ref == UINTPTR_MAX / 0xff * 0xfe) return ref;
  Header *h = (Header *)ref - 1;
  if ((char *)h < from || (char *)h >= from_end) fail("a root or field is not in the live space");
  if (!h->moved_to) {
    h->moved_to = (uintptr_t)((Header *)memcpy(next, h, size_of(h)) + 1);
    next += size_of(h);
  }
  return h->moved_to;
}

// Locations may alias, so every pair is read before any is written.
static void relocate(Frame *frame, const Record *record) {
  static uintptr_t moved[MAX_ROOTS];
  const Location *roots = record->at + LEADING_CONSTANTS + record->at[2].offset;
  int count = record->at + record->count - roots;
  if (count > MAX_ROOTS) fail("too many roots in one frame");
  // Stack objects come last. Each is taken to be one reference.
  for (; count > 0 && roots[count - 1].kind == DIRECT; count--) {
    uintptr_t *slot = (uintptr_t *)(uintptr_t)load(frame, record, roots + count - 1);
    stack_roots++, *slot = forward(*slot);
  }
  for (int i = 0; i < count; i += 2) {
    uintptr_t base = load(frame, record, roots + i);
    moved[i] = forward(base);
    moved[i + 1] = moved[i] + (load(frame, record, roots + i + 1) - base);
  }
  for (int i = 0; i < count; i++) store(frame, roots + i, moved[i]);
}

static void move_all(Entry *entry) {
  from = spaces[collections % SPACES], from_end = next;
  char *scan = next = spaces[++collections % SPACES];
  Frame frame = caller_of(entry);
  Record record;
  do if (find_record(frame.pc, &record)) relocate(&frame, &record);
  while (step(&frame));
  for (; scan < next; scan += size_of((Header *)scan)) {
    uintptr_t *fields = (uintptr_t *)((Header *)scan + 1);
    for (uint32_t i = 0; i < ((Header *)scan)->refs; i++) fields[i] = forward(fields[i]);
  }
  memset(from, POISON, from_end - from);
}

static uintptr_t allocate(uint32_t refs, uint32_t bytes) {
  Header *h = (Header *)next, header = {refs, bytes};
  next += size_of(&header);
  if (next > spaces[collections % SPACES] + SPACE) fail("out of memory");
  *h = header;
  return (uintptr_t)memset(h + 1, 0, size_of(h) - sizeof *h);
}

// Defines `name`, which takes two words. It keeps the callee-saved registers where the collector can change them.
#define ENTRY(name)                                                                    \
  __asm__(".text\n.p2align 2\n.weak " #name "\n" #name ": " STUB(#name "_body"));      \
  uint64_t name##_body(uint32_t first, uint32_t second, Entry *entry)

static uintptr_t pad_of(const Frame *frame) {
  Rules rules;
  if (!find_rules(frame->pc, &rules) || !rules.pads) return 0;
  const uint8_t *p = rules.pads + 2;
  leb(&p, 0), p++;
  uint32_t bytes = leb(&p, 0);
  for (const uint8_t *end = p + bytes; p < end; leb(&p, 0)) {
    uint32_t start = fixed(&p, 4), size = fixed(&p, 4), pad = fixed(&p, 4);
    if (pad && frame->pc - 1 - rules.start - start < size) return rules.start + pad;
  }
  return 0;
}

// Goes to `registers->lr` with the other registers as given. The first two arguments are for the pad.
_Noreturn void land(uintptr_t exception, uint32_t selector, const Entry *registers, uintptr_t sp);
__asm__(".text\n.p2align 2\nland: " LANDING);

static void throw_to_nearest_pad(Entry *entry, uintptr_t exception, uint32_t selector) {
  Frame frame = caller_of(entry), innermost = frame;
  while (!pad_of(&frame))
    if (!step(&frame)) fail("nothing catches the exception");
  for (uintptr_t n = 0; n < (uintptr_t)pinned_registers; n++) frame.place[LAST_SAVED - n] = innermost.place[LAST_SAVED - n];
  _Alignas(2 * sizeof(void *)) Entry registers = {.lr = pad_of(&frame)};
  for (int reg = 0; reg < REGISTERS; reg++)
    if (place_in(&registers, reg)) *place_in(&registers, reg) = *frame.place[reg];
  land(exception, selector, &registers, frame.sp);
}

// Only the tables name these: the loop above finds the pads itself.
void __gxx_personality_v0(void) { fail("the personality was called"); }
void __gcc_personality_v0(void) { fail("the personality was called"); }
