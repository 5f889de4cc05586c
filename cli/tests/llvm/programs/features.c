// The corners of C that the corpus does not reach.
#include <complex.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define APART __attribute__((noinline))
typedef float F4 __attribute__((vector_size(16)));
typedef int I4 __attribute__((vector_size(16)));
typedef short S16 __attribute__((vector_size(32)));
typedef unsigned char B3 __attribute__((ext_vector_type(3)));

static volatile int one = 1;
_Thread_local int per_thread = 3;
static _Thread_local char zeroed[100];
int größe __asm__("a name with spaces") = 11;
extern int absent(void) __attribute__((weak));
__attribute__((weak)) int replaceable(void) { return 12; }
int original(int n) { return n * one + 1; }
int nickname(int) __attribute__((alias("original")));
static int order;
__attribute__((constructor(200))) static void second(void) { order = order * 10 + 2 * one; }
__attribute__((constructor(150))) static void first(void) { order = order * 10 + one; }
__attribute__((destructor)) static void last(void) { puts("the end"); }

struct __attribute__((packed)) Bits {
  signed a : 3;
  unsigned long b : 61;
  signed long c : 50;
  unsigned d : 23;
  signed e : 30;
  unsigned f : 9;
} bits = {-2, 1234567890123, -77, 99, -5, 300};
struct Large { long cells[9]; };
struct Floats { float x, y, z; };

APART F4 blend(F4 a, F4 b, I4 mask) { return __builtin_shufflevector(a * b, __builtin_convertvector(mask > 1, F4), 0, 5, 2, 7); }
APART int squash(const S16 *v) { return __builtin_reduce_add(*v >> 1) + __builtin_reduce_max(__builtin_elementwise_add_sat(*v, *v)); }
APART struct Large doubled(struct Large in) { for (int i = 0; i < 9; i++) in.cells[i] *= 2; return in; }
APART struct Floats turned(struct Floats in) { return (struct Floats){in.y, in.z, -in.x}; }
APART int count_above(const unsigned char *bytes, int n, int limit) { int count = 0; while (n--) count += bytes[n] > limit; return count; }

APART double twice_over(int count, ...) {
  va_list list, again;
  double sum = 0;
  va_start(list, count);
  va_copy(again, list);
  for (int i = 0; i < count; i++) sum += i % 2 ? va_arg(list, double) : va_arg(list, long);
  sum += va_arg(list, struct Large).cells[8] + va_arg(again, long);
  va_end(list), va_end(again);
  return sum;
}

APART int scratch(int n) {
  _Alignas(64) char aligned[64];
  int sum = (uintptr_t)aligned % 64;
  for (int round = 1; round < n; round++) {
    unsigned char varying[round * 100];
    memset(varying, round, sizeof varying);
    sum += count_above(varying, sizeof varying, 3);
  }
  for (int round = 0; round < n; round++) {
    unsigned char outer[40];
    memset(outer, round, 40);
    if (round & 1) { unsigned char odd[300]; memset(odd, 9, 300); sum += count_above(odd, 300, round); }
    else { unsigned char even[200]; memset(even, 4, 200); sum += count_above(even, 200, round); }
    sum += count_above(outer, 40, 4);
  }
  return sum;
}

static jmp_buf escape;
APART void leave(int n) { if (n > 2) longjmp(escape, n); }
APART int threaded(const char *code) {
  static void *const handlers[] = {&&add, &&twice, &&stop};
  int value = 1;
  goto *handlers[*code++];
add: value += *code++; goto *handlers[*code++];
twice: value *= 2; goto *handlers[*code++];
stop: return value;
}
APART long count_down(long n, long total) { if (!n) return total; __attribute__((musttail)) return count_down(n - one, total + n); }

int main(void) {
  per_thread += one, zeroed[99 * one] += 2;
  printf("%d %d %d %d %d %d %d\n", per_thread, zeroed[99], größe, absent ? absent() : -1, replaceable(), nickname(4), order);
  bits.a += one, bits.b *= 3 * one, bits.c -= one, bits.d <<= one, bits.e *= 7 * one, bits.f += 400 * one;
  printf("%d %lu %ld %u %d %u\n", bits.a, (unsigned long)bits.b, (long)bits.c, bits.d, bits.e, bits.f);

  F4 mixed = blend((F4){1, 2, 3, one}, (F4){.5, .25, 8, 9}, (I4){0, 2, one, 3});
  S16 shorts;
  for (int i = 0; i < 16; i++) shorts[i] = i * 2500 * one - 9000;
  B3 three = (B3){1, 2, 250} + (unsigned char)(10 * one);
  printf("%g %g %g %g %d %d\n", mixed[0], mixed[1], mixed[2], mixed[3 * one], squash(&shorts), three.z);

  struct Large large = doubled((struct Large){{1, 2, 3, 4, 5, 6, 7, 8, one}});
  struct Floats floats = turned((struct Floats){one, 2, 3});
  printf("%g %g %g\n", twice_over(14, 1L, .5, 2L, 1.5, 3L, 2.5, 4L, 3.5, 5L, 4.5, 6L, 5.5, 7L, 6.5, large), floats.x, floats.z);

  __int128 wide = ((__int128)0x123456789ABCDEF << 60) * one / -1000003;
  _BitInt(37) odd = -5 * one;
  unsigned _BitInt(100) huge = (unsigned _BitInt(100))wide * 12345 >> 9;
  unsigned _BitInt(200) vast = ((unsigned _BitInt(200))huge << 90) * (huge + one) - (huge ^ 5);
  long product;
  printf("%lx %g %ld %lx %lx %d %d\n", (long)(wide >> 40), (double)wide, (long)(odd * odd * odd / 7), (long)(huge >> 37),
         (long)(vast >> (130 + one)), vast > huge, __builtin_mul_overflow(1L << 62, 2u * one, &product));

  double x = 2.5 * one, nothing = NAN * one;
  double complex z = (x + I) * (1 - x * I);
  printf("%g %g %g %g %ld %g %d %d %d %g\n", round(x), rint(x), fmin(x, nothing), fmod(-7, x), lround(-x), pow(x, 3),
         !!isnormal(x), !!isinf(x / 0), fpclassify(x * 1e-310) == FP_SUBNORMAL, cimag(z));

  static _Atomic long counter;
  static _Atomic float level;
  long expected = 5;
  counter += 5, level += 1.5f;
  int swapped = atomic_compare_exchange_strong(&counter, &expected, 9);
  atomic_thread_fence(memory_order_seq_cst);
  printf("%d %ld %g\n", swapped, atomic_fetch_xor(&counter, 3), atomic_load(&level));

  volatile int tries = 0;
  if (!setjmp(escape)) for (;;) leave(++tries);
  printf("%d %d %d %ld\n", tries, scratch(9 * one), threaded("\0\5\1\1\0\3\2"), count_down(3000000, 0));
}
