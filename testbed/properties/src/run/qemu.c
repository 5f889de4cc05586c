// The functions that test programs call, under qemu. They are weak, so that a program may have its own.
#include "../../../hexagon/collector.h"

void test(void);

// An empty table, for a program with no statepoint. Any other program's comes before it.
__asm__(".section .llvm_stackmaps, \"a\"\n.p2align 3\n.word 3, 0, 0, 0\n.text");

__attribute__((weak)) void observe(uint64_t number) {
  char line[18] = {[16] = '\n'};
  for (int digit = 15; digit >= 0; digit--, number >>= 4) line[digit] = "0123456789abcdef"[number & 15];
  printf(line);
#ifdef __aarch64__
  fflush(stdout);
#endif
}

enum { HASH_FACTOR = 31, POINTER_DIGIT = 6 };

__attribute__((weak)) void observe_bytes(const uint8_t *start, uint32_t len) {
  uint64_t hash = 0;
  while (len--) hash = hash * HASH_FACTOR + *start++;
  observe(hash);
}

__attribute__((weak)) void take_signed(uint32_t first, int b, int c, int d, int e, int f, int g, int h, uint32_t last) {
  observe(first), observe(last);
}
__attribute__((weak, alias("take_signed"))) __typeof__(take_signed) take_unsigned;

ENTRY(new) { return move_all(entry), allocate(1, OBJECT_BYTES - sizeof(void *)); }
ENTRY(collect) { return move_all(entry), 0; }

// The hash of the deopt values whose types are the digits of `types`, and the last of which is `at`.
static uint64_t hash_values(Frame *frame, const Record *record, const Location *at, uint64_t types) {
  static const uint64_t masks[] = {0, 1, 0xff, 0xffff, 0xffffffff, ~0ull};
  if (!types) return 0;
  if (at < record->at + LEADING_CONSTANTS) fail("a deopt value is missing");
  uint64_t value = load(frame, record, at);
  if ((types & 7) == POINTER_DIGIT) memcpy(&value, (char *)(uintptr_t)value + 16, sizeof value);
  else value &= masks[types & 7];
  return hash_values(frame, record, at - 1, types >> 3) * HASH_FACTOR + value;
}

// This is ENTRY(inspect), with all 64 bits of the argument on either target.
__asm__(".text\n.p2align 2\n.weak inspect\ninspect: " STUB("inspect_body"));
void inspect_body(uintptr_t first, uintptr_t second, Entry *entry) {
  move_all(entry);
  Frame frame = caller_of(entry);
  Record record;
  if (!find_record(frame.pc, &record)) fail("a safepoint has no record");
  // The values of the calls that this one was inlined into come first. The id starts the record.
  const Location *last = record.at + LEADING_CONSTANTS + record.at[2].offset - 1;
  uint64_t types = ((const uint64_t *)record.at)[-2], expected = sizeof first == 8 ? first : (uint64_t)second << 32 | first;
  if (types && hash_values(&frame, &record, last, types) != expected) fail("the deopt values are wrong");
}

ENTRY(throw) {
  move_all(entry);
  if (first) throw_to_nearest_pad(entry, 0, first);
  return 0;
}

__attribute__((weak)) int main(void) {
  test();
  return 0;
}
