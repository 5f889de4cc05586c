#include "sample.h"
#include "pcre2.h"

static const char *const patterns[] = {
    "\\b(\\w)\\w*\\1\\b",        "(?i)[A-E]{2,}(?=[f-k ])\\w*", "(?<![a-h])(?:ab|cd|e[fg]+|h.?k)+", "\\p{Ll}{5,7}\\s\\p{L}+?p",
    "(?>[a-f]+)(g|h)?(?(1)\\w|\\s)", "((?:[a-h](?1)?[i-p]))",   "^(?:\\w+ ){3}|(?:\\w+ ){2}a\\w+ b",
};

static pcre2_code *compile(const char *pattern) {
  int error;
  PCRE2_SIZE offset;
  pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, 0, &error, &offset, NULL);
  if (!code) exit(1);
  return code;
}

static size_t replace(const char *pattern, const char *by, unsigned char *from, size_t size, unsigned char *to, size_t room) {
  pcre2_code *code = compile(pattern);
  if (pcre2_substitute(code, from, size, 0, PCRE2_SUBSTITUTE_GLOBAL, NULL, NULL, (PCRE2_SPTR)by, PCRE2_ZERO_TERMINATED, to, &room) < 0) exit(1);
  pcre2_code_free(code);
  return room;
}

// The packed form has each word's first letter moved to its end, and then the number of matches of each pattern.
static unsigned round_trip(void) {
  static unsigned char restored[SAMPLE + 1];
  size_t size = replace("(\\w)(\\w+)", "$2$1", sample, SAMPLE, packed, sizeof packed);
  replace("(\\w+)(\\w)", "$2$1", packed, size, restored, sizeof restored);
  memcpy(unpacked, restored, SAMPLE);
  for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++) {
    pcre2_code *code = compile(patterns[i]);
    pcre2_match_data *match = pcre2_match_data_create_from_pattern(code, NULL);
    unsigned count = 0;
    for (size_t at = 0; pcre2_match(code, sample, SAMPLE, at, 0, match, NULL) > 0; count++) at = pcre2_get_ovector_pointer(match)[1];
    size += sprintf((char *)packed + size, " %u", count);
    pcre2_match_data_free(match);
    pcre2_code_free(code);
  }
  return size;
}
