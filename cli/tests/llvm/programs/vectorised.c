/* Loops that clang vectorises. Their floats are small whole numbers, so no order of operations changes a result. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 203 };
uint8_t x[3 * COUNT], y[COUNT], bytes[COUNT];
int16_t words[COUNT];
int ints[COUNT];
float floats[COUNT];

#define LOOP(name, body) __attribute__((noinline)) static void name(int n) { for (int i = 0; i < n; i++) { body; } }
#define REDUCE(name, T, step) \
    __attribute__((noinline)) static T name(int n) { T r = 1; for (int i = 0; i < n; i++) { step; } return r; }

LOOP(saturate, bytes[i] = x[i] + y[i] > 255 ? 255 : x[i] + y[i])
LOOP(grey, y[i] = (77 * x[3 * i] + 150 * x[3 * i + 1] + 29 * x[3 * i + 2]) >> 8)
LOOP(blend, words[i] = (x[i] * y[i] + (255 - y[i]) * 40) / 255 - bytes[i])
LOOP(some, if (words[i] > -100) ints[i] = words[i] * 1000)
LOOP(reverse, floats[i] = words[n - 1 - i] * 2.0f + x[i])
REDUCE(distance, int, r += abs(x[i] - y[i]))
REDUCE(dot, int, r += words[i] * words[i])
REDUCE(least, int, r = ints[i] < r ? ints[i] : r)
REDUCE(matches, long, r += bytes[i] == 255)
REDUCE(total, float, r += floats[i] * y[i] / 256 >= 1 ? floats[i] : 2)

int main(void) {
    for (uint32_t i = 0, state = 1; i < sizeof x; i++)
        x[i] = (state = state * 1664525 + 1013904223) >> 24;
    for (volatile int n = 1; n <= COUNT; n += 101) {
        grey(n), saturate(n), blend(n), some(n), reverse(n);
        printf("%d %d %d %ld %.1f\n", distance(n), dot(n), least(n), matches(n), total(n));
    }
}
