// Declares every narrow value of narrow.mir as an `int`, to see the 32 bits that clang and rustc rely on.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void direct(int), indirect(int), in_tail(int), invoked(int), constants(void), unnamed(int);
int zero_result(int), sign_result(int), truth_result(int), incoming(int, int, int);
int dirty_truth(void) { return 0x5500; }
void __gxx_personality_v0(void) {}

static const int expected[5] = {0x81, -0x7f, 0x8281, -0x7d7f, 1};
static int checks;

static void check(int at, int found) {
    checks++;
    if (found != expected[at % 5]) printf("check %d: %d is not %d\n", checks, found, expected[at % 5]), exit(1);
}

void five(int a, int b, int c, int d, int e) { check(0, a), check(1, b), check(2, c), check(3, d), check(4, e); }

// Most of these are on the stack.
void fifteen(int a, int b, int c, int d, int e, int f, int g, int h, int i, int j, int k, int l, int m, int n, int o) {
    five(a, b, c, d, e), five(f, g, h, i, j), five(k, l, m, n, o);
}

void any_number(int count, ...) {
    va_list rest;
    va_start(rest, count);
    for (int at = 0; at < count; at++) check(at, va_arg(rest, int));
    va_end(rest);
}

int main(void) {
    const int dirty = 0x12348281;
    direct(dirty), indirect(dirty), in_tail(dirty), invoked(dirty), constants(), unnamed(dirty);
    check(0, zero_result(dirty)), check(3, sign_result(dirty)), check(4, truth_result(dirty));
    // gcc may leave anything above a narrow value, even a `_Bool`.
    return checks != 15 + 5 + 5 + 5 + 5 + 10 + 3 || incoming(0x7f00, 0x1234ff, 0x120001) != 256;
}
