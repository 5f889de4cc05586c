/* Loops that clang vectorises. Each reads `n` elements of the arrays `x` and `y`, or of tuples in them, and writes `out`. */
#include <stdint.h>

typedef uint8_t u8;
typedef int16_t i16;
typedef uint16_t u16;

#define LOOP(name, In, Out) void name(Out *restrict out, const In *restrict x, const In *restrict y, int n)
#define EACH for (int i = 0; i < n; i++)

static int clamp(int value, int low, int high) { return value < low ? low : value > high ? high : value; }

LOOP(float_axpy, float, float) { EACH out[i] = 1.5f * x[i] + y[i]; }
LOOP(float_polynomial, double, double) { EACH out[i] = ((0.25 * x[i] + 0.5) * x[i] - 3.0) * x[i] + y[i]; }
LOOP(float_stencil, float, float) { EACH out[i] = (x[i] + x[i + 2]) * 0.25f + x[i + 1] * 0.5f; }
LOOP(float_select, float, float) { EACH out[i] = x[i] > y[i] ? x[i] - y[i] : x[i] * 0.125f; }
LOOP(float_complex, float, float) {
    EACH {
        out[2 * i] = x[2 * i] * y[2 * i] - x[2 * i + 1] * y[2 * i + 1];
        out[2 * i + 1] = x[2 * i] * y[2 * i + 1] + x[2 * i + 1] * y[2 * i];
    }
}
LOOP(float_to_samples, float, i16) { EACH out[i] = clamp((int)(x[i] * 400.0f), -32768, 32767); }
LOOP(bytes_add_saturated, u8, u8) { EACH out[i] = clamp(x[i] + y[i], 0, 255); }
LOOP(bytes_average, u8, u8) { EACH out[i] = (x[i] + y[i] + 1) >> 1; }
LOOP(bytes_blend, u8, u8) { EACH out[i] = (x[i] * y[i] + (255 - y[i]) * 40) / 255; }
LOOP(bytes_upper_case, u8, u8) { EACH out[i] = x[i] >= 'a' && x[i] <= 'z' ? x[i] - 32 : x[i]; }
LOOP(bytes_to_floats, u8, float) { EACH out[i] = x[i] * (1.0f / 255); }
LOOP(bytes_grey, u8, u8) { EACH out[i] = (77 * x[3 * i] + 150 * x[3 * i + 1] + 29 * x[3 * i + 2]) >> 8; }
LOOP(bytes_interleave, u8, u8) {
    EACH {
        out[2 * i] = x[i];
        out[2 * i + 1] = y[i];
    }
}
LOOP(words_mix, i16, i16) { EACH out[i] = clamp((x[i] * 3 + y[i] * 5) >> 2, -32768, 32767); }
LOOP(words_scale, i16, i16) { EACH out[i] = (x[i] * y[i]) >> 16; }
LOOP(words_to_mono, i16, i16) { EACH out[i] = (x[2 * i] + x[2 * i + 1]) / 2; }
LOOP(ints_hash, uint32_t, uint32_t) {
    EACH {
        uint32_t h = x[i] * 0x9e3779b1u;
        out[i] = (h << 13 | h >> 19) ^ y[i] / 10;
    }
}
LOOP(sum_widening, int32_t, int64_t) {
    int64_t sum = 0;
    EACH sum += x[i];
    *out = sum;
}
LOOP(sum_of_products, i16, uint32_t) {
    uint32_t sum = 0;
    EACH sum += x[i] * y[i];
    *out = sum;
}
LOOP(sum_of_distances, u8, int) {
    int sum = 0;
    EACH sum += __builtin_abs(x[i] - y[i]);
    *out = sum;
}
LOOP(count_matches, u8, int) {
    int count = 0;
    EACH count += x[i] == y[i];
    *out = count;
}
LOOP(extremes, u16, u16) {
    u16 least = UINT16_MAX, most = 0;
    EACH {
        least = x[i] < least ? x[i] : least;
        most = x[i] > most ? x[i] : most;
    }
    out[0] = least;
    out[1] = most;
}
