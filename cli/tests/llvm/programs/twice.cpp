// A call that may throw and may return twice, with values that only its second return uses.
#include <csetjmp>
#include <cstdio>

[[gnu::returns_twice]] int mark(std::jmp_buf) __asm__("_setjmp");

struct Farewell {
  ~Farewell() { std::puts("left"); }
};

static std::jmp_buf place;
static volatile int cell = 1;

int main() {
  Farewell farewell;
  int a = cell, b = 2 * cell, c = 3 * cell, d = 4 * cell, e = 5 * cell, f = 6 * cell;
  if (mark(place)) return std::printf("%d\n", a + b + c + d + e + f) < 0;
  int others[9];
  for (int &other : others) other = cell + 100;
  std::fflush(stdout);
  for (int other : others) cell = other;
  std::longjmp(place, 1);
}
