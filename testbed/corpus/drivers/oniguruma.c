#include "sample.h"
#include "oniguruma.h"

static const char *const PATTERNS[] = {
    "\\b(\\w)\\w*\\1\\b", "(?i)[A-D]{2,3}(?:e|f|gh)+", "(?<=a )\\w+(?= [b-f])", "\\b(?:[a-h]+|[i-p]+)\\b", "(\\w+?) \\w*\\1",
};

// Counts the matches of each pattern, and leaves their lengths for the checksum.
static unsigned round_trip(void) {
  OnigEncoding encoding = ONIG_ENCODING_UTF8;
  onig_initialize(&encoding, 1);
  OnigRegion *match = onig_region_new();
  unsigned count = 0;
  for (unsigned index = 0; index < sizeof PATTERNS / sizeof *PATTERNS; index++) {
    const UChar *pattern = (const UChar *)PATTERNS[index], *end = sample + SAMPLE;
    regex_t *regex;
    OnigErrorInfo error;
    const UChar *pattern_end = pattern + strlen(PATTERNS[index]);
    if (onig_new(&regex, pattern, pattern_end, ONIG_OPTION_NONE, encoding, ONIG_SYNTAX_DEFAULT, &error)) exit(1);
    unsigned before = count;
    for (const UChar *at = sample; onig_search(regex, sample, end, at, end, match, 0) >= 0; at = sample + match->end[0])
      packed[count++] = match->end[0] - match->beg[0];
    if (count == before) exit(1);
    onig_free(regex);
  }
  onig_region_free(match, 1);
  memcpy(unpacked, sample, SAMPLE);
  return count;
}
