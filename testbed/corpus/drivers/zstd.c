#include "sample.h"
#include "zstd.h"

static unsigned round_trip(void) {
  // One level for each family of match finders.
  static const int levels[] = {1, 3, 6, 9, 13};
  size_t size = 0;
  for (int i = 0; i < 5; i++) {
    size = ZSTD_compress(packed, sizeof packed, sample, SAMPLE, levels[i]);
    memset(unpacked, 0, SAMPLE);
    if (ZSTD_decompress(unpacked, SAMPLE, packed, size) != SAMPLE || memcmp(sample, unpacked, SAMPLE)) exit(1);
  }
  return size;
}
