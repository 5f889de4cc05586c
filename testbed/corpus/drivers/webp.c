#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "src/webp/decode.h"
#include "src/webp/encode.h"

enum { SIDE = 192, BYTES = SIDE * SIDE * 3 };
static uint8_t picture[BYTES], restored[BYTES];

static void paint(unsigned seed) {
  int shift = seed;
  for (int at = 0; at < BYTES; at++) {
    int x = at / 3 % SIDE, y = at / 3 / SIDE, channel = at % 3;
    seed = seed * 1664525u + 1013904223u;
    picture[at] = (x * (channel + 1) + y) / 6 + ((x + shift) / 24 + y / 16 & 1) * 60 + (x * y >> 7 & 31) + (seed >> 30);
  }
}

static unsigned decode(uint8_t *file, size_t size, unsigned sum) {
  if (!WebPDecodeRGBInto(file, size, restored, BYTES, SIDE * 3)) exit(1);
  for (size_t i = 0; i < size; i++) sum = sum * 31 + file[i];
  WebPFree(file);
  return sum;
}

int main(int argc, char **argv) {
  unsigned sum = 0;
  for (int round = argc > 1 ? atoi(argv[1]) : 1; round > 0; round--) {
    uint8_t *file;
    paint(round);
    size_t size = WebPEncodeLosslessRGB(picture, SIDE, SIDE, SIDE * 3, &file);
    sum = decode(file, size, sum);
    if (memcmp(picture, restored, BYTES)) return 1;
    for (int quality = 50; quality < 100; quality += 20) {
      size = WebPEncodeRGB(picture, SIDE, SIDE, SIDE * 3, quality, &file);
      sum = decode(file, size, sum);
      long error = 0;
      for (int at = 0; at < BYTES; at++) error += abs(picture[at] - restored[at]);
      if (error > 8L * BYTES) return 1;
      sum += error;
    }
  }
  printf("checksum %X\n", sum);
  return 0;
}
