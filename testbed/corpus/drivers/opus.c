#include <stdio.h>
#include <stdlib.h>
#include "opus.h"
#include "sound.h"

enum { FRAME = RATE / 50 };
static float restored[RATE * CHANNELS];

// Music takes the transform codec, and speech at a low rate the predictive one.
static unsigned round_trip(int application, int bits_a_second, unsigned sum) {
  OpusEncoder *encoder = opus_encoder_create(RATE, CHANNELS, application, NULL);
  OpusDecoder *decoder = opus_decoder_create(RATE, CHANNELS, NULL);
  opus_encoder_ctl(encoder, OPUS_SET_BITRATE(bits_a_second));
  for (int at = 0; at < RATE * CHANNELS; at += FRAME * CHANNELS) {
    unsigned char packet[1500];
    int size = opus_encode_float(encoder, sound + at, FRAME, packet, sizeof packet);
    if (size < 0 || opus_decode_float(decoder, packet, size, restored + at, FRAME, 0) != FRAME) exit(1);
    for (int i = 0; i < size; i++) sum = sum * 31 + packet[i];
  }
  float kept = energy(restored, RATE * CHANNELS) / energy(sound, RATE * CHANNELS);
  if (!(kept > 0.3f && kept < 1.5f)) exit(1);
  opus_encoder_destroy(encoder);
  opus_decoder_destroy(decoder);
  return sum + (unsigned)(kept * 100000);
}

int main(int argc, char **argv) {
  unsigned sum = 0;
  for (int round = argc > 1 ? atoi(argv[1]) : 1; round > 0; round--) {
    fill_sound(round);
    sum = round_trip(OPUS_APPLICATION_VOIP, 16000, round_trip(OPUS_APPLICATION_AUDIO, 128000, sum));
  }
  printf("checksum %X\n", sum);
  return 0;
}
