// Usage: driver CALLS
// Calls each kernel that many times, and prints a checksum of its values and the nanoseconds that the calls took.
// KERNELS lists the kernels as X(4) X(8) and so on. FLOATS or REFERENCES says what the values are.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __hexagon__
// The emulator's runtime passes no arguments and has no clock.
#define CALLS 1
static int64_t now(void) { return 0; }
#else
#include <time.h>
#define CALLS atoi(argv[1])
static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1000000000ll + time.tv_nsec;
}
#endif

static union { uint64_t bits; double real; uint32_t *object; } values[256];
static uint32_t objects[256];

void opaque(void) {}

static void measure(void (*kernel)(void *), int count, int calls) {
  for (int i = 0; i < count; i++) {
#if defined FLOATS
    values[i].real = i * i;
#elif defined REFERENCES
    values[i].object = &objects[i];
#else
    values[i].bits = 0x9e3779b97f4a7c15ull * (i + 1);
#endif
  }
  int64_t start = now();
  for (int i = 0; i < calls; i++) kernel(values);
  int64_t spent = now() - start;
  uint32_t sum = 0;
  for (int i = 0; i < count; i++) {
#ifdef REFERENCES
    sum = sum * 31 + (uint32_t)(values[i].object - objects) + objects[i];
#else
    sum = sum * 31 + (uint32_t)(values[i].bits ^ values[i].bits >> 32);
#endif
  }
  printf("%u %u\n", sum, (unsigned)spent);
}

#define X(n) void kernel_##n(void *);
KERNELS
#undef X

int main(int argc, char **argv) {
#define X(n) measure(kernel_##n, n, CALLS);
  KERNELS
  return 0;
}
