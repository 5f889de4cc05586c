#include <stdio.h>
#include <stdlib.h>
#include "samplerate.h"
#include "sound.h"

static float converted[2 * RATE * CHANNELS];
static short rounded[2 * RATE * CHANNELS];

int main(int argc, char **argv) {
  unsigned sum = 0;
  for (int round = argc > 1 ? atoi(argv[1]) : 1; round > 0; round--) {
    fill_sound(round);
    for (int kind = SRC_SINC_MEDIUM_QUALITY; kind <= SRC_LINEAR; kind++) {
      int channels = 1 + (round + kind) % CHANNELS;
      SRC_DATA job = {sound, converted, RATE * CHANNELS / channels, 2 * RATE * CHANNELS / channels};
      job.src_ratio = kind % 2 ? 44100.0 / RATE : 1.37;
      if (src_simple(&job, kind, channels)) return 1;
      long count = job.output_frames_gen * channels;
      float kept = energy(converted, count) / energy(sound, RATE * CHANNELS) / job.src_ratio;
      if (!(kept > 0.3f && kept < 1.1f)) return 1;
      src_float_to_short_array(converted, rounded, count);
      for (long at = 0; at < count; at++) sum = sum * 31 + rounded[at];
    }
  }
  printf("checksum %X\n", sum);
  return 0;
}
