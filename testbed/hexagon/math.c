// The floating-point routines that compiled code calls. All round correctly; none is quick. Part of runtime.c.

typedef union { double value; uint64_t bits; } Double;
#define SIGN (1ull << 63)
#define ONE (1ull << 52)

// A finite number other than zero is `digits * 2^exponent`, with bit 52 the highest of the digits.
typedef struct { uint64_t digits; int exponent; } Unpacked;

static Unpacked unpack(double x) {
  uint64_t bits = (Double){x}.bits & ~SIGN;
  if (bits >= ONE) return (Unpacked){bits % ONE + ONE, (int)(bits >> 52) - 1075};
  int shift = __builtin_clzll(bits) - 11;
  return (Unpacked){bits << shift, -1074 - shift};
}

// The nearest double to `digits * 2^exponent`. An odd `digits` may stand for any number just beside it.
static double pack(int negative, uint64_t digits, int exponent) {
  uint64_t bits = 0;
  if (digits) {
    int shift = __builtin_clzll(digits), biased = exponent - shift + 1086, lost = biased > 0 ? 11 : 12 - biased;
    digits <<= shift;
    uint64_t kept = lost < 64 ? digits >> lost : 0, rest = lost > 64 ? 0 : digits << (64 - lost);
    kept += rest > SIGN || (rest == SIGN && kept & 1);
    bits = biased > 2046 ? 2047 * ONE : kept + (biased > 0 ? biased - 1 : 0) * ONE;
  }
  return (Double){.bits = bits | (negative ? SIGN : 0)}.value;
}

static int is_negative(double x) { return (Double){x}.bits >> 63; }
static int is_ordinary(double x) { return x != 0 && x - x == 0; }

double __hexagon_divdf3(double a, double b) {
  if (!is_ordinary(b)) return a * __builtin_copysign(b == 0 ? __builtin_inf() : b == b ? 0 : b, b);
  if (!is_ordinary(a)) return a * b;
  Unpacked top = unpack(a), bottom = unpack(b);
  uint64_t quotient = 0;
  for (int bit = 0; bit < 60; bit++, top.digits <<= 1) {
    quotient <<= 1;
    if (top.digits >= bottom.digits) top.digits -= bottom.digits, quotient++;
  }
  return pack(is_negative(a) != is_negative(b), quotient | !!top.digits, top.exponent - bottom.exponent - 59);
}

double sqrt(double x) {
  if (x < 0) return __builtin_nan("");
  if (!is_ordinary(x)) return x;
  Unpacked square = unpack(x);
  uint64_t digits = square.digits << (10 + (square.exponent & 1)), root = 0, rest = 0;
  for (int bit = 0; bit < 58; bit++, digits <<= 2) {
    rest = rest << 2 | digits >> 62, root <<= 1;
    if (rest > 2 * root) rest -= 2 * root + 1, root++;
  }
  return pack(0, root | !!rest, (square.exponent >> 1) - 31);
}

double fmod(double a, double b) {
  if (a - a != 0 || b != b || b == 0) return __builtin_nan("");
  if (__builtin_fabs(a) < __builtin_fabs(b)) return a;
  Unpacked top = unpack(a), bottom = unpack(b);
  for (; top.exponent > bottom.exponent; top.exponent--) top.digits = top.digits % bottom.digits << 1;
  return pack(is_negative(a), top.digits % bottom.digits, bottom.exponent);
}

// Wide enough for a product and an addend whose digits overlap.
typedef unsigned _BitInt(128) Wide;

double fma(double a, double b, double c) {
  if (!is_ordinary(a) || !is_ordinary(b)) return a * b + c;
  if (!is_ordinary(c)) return c == 0 ? a * b : c;
  Unpacked x = unpack(a), y = unpack(b), z = unpack(c);
  Wide product = 0, addend = (Wide)z.digits << 73;
  for (int bit = 52; bit >= 0; bit--) product = (product << 1) + (y.digits >> bit & 1 ? x.digits : 0);
  product <<= 20;
  int exponent = x.exponent + y.exponent - 20, other = z.exponent - 73, negative = is_negative(a) != is_negative(b);
  for (; exponent < other; exponent++) product = product >> 1 | (product & 1);
  for (; other < exponent; other++) addend = addend >> 1 | (addend & 1);
  Wide sum = negative == is_negative(c) ? product + addend : product > addend ? product - addend : addend - product;
  if (product < addend) negative = is_negative(c);
  for (; sum >> 64; exponent++) sum = sum >> 1 | (sum & 1);
  return pack(negative && sum, sum, exponent);
}

double nearbyint(double x) {
  return __builtin_fabs(x) < 0x1p52 ? __builtin_copysign(__builtin_fabs(x) + 0x1p52 - 0x1p52, x) : x;
}
double floor(double x) { return __builtin_copysign(nearbyint(x) - (nearbyint(x) > x), x); }
double ceil(double x) { return -floor(-x); }
double trunc(double x) { return x < 0 ? ceil(x) : floor(x); }

// A double has enough digits that rounding these twice changes nothing.
float sqrtf(float x) { return sqrt(x); }
float fmodf(float a, float b) { return fmod(a, b); }
float nearbyintf(float x) { return nearbyint(x); }
float floorf(float x) { return floor(x); }
float ceilf(float x) { return ceil(x); }
float truncf(float x) { return trunc(x); }
