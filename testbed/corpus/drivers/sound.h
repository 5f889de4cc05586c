// A second of stereo sound that is the same on every host: two gliding tones and some noise.
enum { RATE = 48000, CHANNELS = 2 };
static float sound[RATE * CHANNELS];

static float triangle(unsigned phase) { return (phase >> 31 ? ~phase : phase) / 1073741824.0f - 1; }

static void fill_sound(unsigned seed) {
  unsigned low = 0, high = 0, pitch = 20000000 + seed % 16 * 1000000;
  for (int at = 0; at < RATE; at++) {
    seed = seed * 1664525u + 1013904223u;
    low += pitch + at * 100, high += 5 * pitch - at * 700;
    float noise = (seed >> 16) / 65536.0f - 0.5f;
    sound[2 * at] = 0.4f * triangle(low) + 0.1f * triangle(high) + 0.02f * noise;
    sound[2 * at + 1] = 0.1f * triangle(low) + 0.3f * triangle(high) - 0.02f * noise;
  }
}

static float energy(const float *samples, long count) {
  float sum = 0;
  for (long at = 0; at < count; at++) sum += samples[at] * samples[at];
  return sum;
}
