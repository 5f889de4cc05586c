// Builtins and attributes that a backend could drop with no complaint from the linker.
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static int rung;
static void ring(int signal) { rung = signal; }

__attribute__((noinline)) void wait_for(int *flag) {
  while (!*flag) __asm__ volatile("" : "+m"(*flag));
}

__attribute__((noinline)) void spin_for(int *flag) {
  while (!*flag) __builtin_ia32_pause();
}

__attribute__((aligned(256), section("own_code"))) int placed(void) { return 1; }

int main(void) {
  signal(SIGALRM, ring);
  void (*waits[])(int *) = {wait_for, spin_for};
  for (int i = 0; i < 2; i++) {
    rung = 0;
    ualarm(2000, 0);
    waits[i](&rung);
  }
  signal(SIGTRAP, ring);
  __builtin_debugtrap();
  __builtin_unwind_init();
  int (*volatile address)(void) = placed;
  volatile float minus = -1;
  volatile int odd = 16777217;
  printf("%d %d %g\n", rung, (int)((unsigned long)address % 256), __builtin_powif(minus, odd));
}
