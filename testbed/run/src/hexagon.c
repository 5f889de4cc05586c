// The functions that test programs call, for Hexagon. Objects never move here.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void test(void);

__attribute__((weak)) void observe(uint64_t number) {
  char line[18] = {[16] = '\n'};
  for (int digit = 15; digit >= 0; digit--, number >>= 4) line[digit] = "0123456789abcdef"[number & 15];
  printf(line);
}
__attribute__((weak)) void *new(void) { return calloc(OBJECT_BYTES, 1); }
__attribute__((weak)) void collect(void) {}
__attribute__((weak)) void inspect(void) {}
__attribute__((weak)) void throw(int selector) { if (selector) printf("nothing can be thrown on Hexagon\n"); }
void __gxx_personality_v0(void) {}

__attribute__((weak)) int main(void) {
  test();
  return 0;
}
