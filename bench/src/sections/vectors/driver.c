/* Runs the loop that the first argument names as often as the second says, and prints a checksum of its output. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Few enough elements for the first-level cache, and an odd number, so that each loop has a remainder. */
enum { COUNT = 1027, WORDS = 2 * COUNT + 50 };

static _Alignas(64) struct {
    uint32_t x[WORDS], y[WORDS], out[WORDS];
} arrays;

/* Any bits will do for integers. For floats, they are numbers of a modest size both as singles and as doubles. */
static void fill(uint32_t *words, int are_floats) {
    static uint64_t state = 1;
    for (int i = 0; i < WORDS; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        words[i] = are_floats ? (state >> 32 & 0x83ffffff) | 0x40000000 : state >> 32;
    }
}

int main(int argc, char **argv) {
    void (*loop)(void *, void *, void *, int) = argc == 3 ? dlsym(dlopen(NULL, RTLD_NOW), argv[1]) : NULL;
    if (!loop) {
        fputs("usage: driver LOOP REPEATS\n", stderr);
        return 2;
    }
    int are_floats = strncmp(argv[1], "float", 5) == 0;
    fill(arrays.x, are_floats);
    fill(arrays.y, are_floats);
    for (long left = atol(argv[2]); left > 0; left--)
        loop(arrays.out, arrays.x, arrays.y, COUNT);
    uint32_t checksum = 0;
    for (int i = 0; i < WORDS; i++)
        checksum = checksum * 31 + arrays.out[i];
    printf("%08x\n", checksum);
}
