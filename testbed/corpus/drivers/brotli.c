#include "sample.h"
#include "brotli/decode.h"
#include "brotli/encode.h"

static unsigned round_trip(void) {
  static const int qualities[] = {0, 1, 2, 4, 6, 9};
  size_t size = 0;
  for (int i = 0; i < 6; i++) {
    size_t restored = SAMPLE;
    size = sizeof packed;
    memset(unpacked, 0, SAMPLE);
    if (!BrotliEncoderCompress(qualities[i], 18, BROTLI_MODE_TEXT, SAMPLE, sample, &size, packed)) exit(1);
    if (!BrotliDecoderDecompress(size, packed, &restored, unpacked) || memcmp(sample, unpacked, SAMPLE)) exit(1);
  }
  return size;
}
