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

__attribute__((weak)) void take_signed(uint32_t first, int b, int c, int d, int e, int f, int g, int h, uint32_t last) {
  observe(first), observe(last);
}
__attribute__((weak, alias("take_signed"))) __typeof__(take_signed) take_unsigned;

ENTRY(new) { return move_all(entry), allocate(1, OBJECT_BYTES - sizeof(void *)); }
ENTRY(collect) { return move_all(entry), 0; }
ENTRY(inspect) { return move_all(entry), 0; }

ENTRY(throw) {
  move_all(entry);
  if (first) throw_to_nearest_pad(entry, 0, first);
  return 0;
}

__attribute__((weak)) int main(void) {
  test();
  return 0;
}
