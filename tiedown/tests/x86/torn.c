// Makes a store across the edges of a read-only page, and looks for bytes that it wrote before it faulted.
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { PAGE = 4096, SIDE = 2 * PAGE, ALL = 2 * SIDE + PAGE };
static sigjmp_buf faulted;

static void on_fault(int signal) { siglongjmp(faulted, 1); }

static void try(void (*put)(char *), int bytes) {
    char *memory = mmap(0, ALL, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(memory + SIDE, PAGE, PROT_READ);
    signal(SIGSEGV, on_fault);
    const int starts[] = {SIDE - bytes + 1, SIDE - bytes / 2, SIDE - 1, SIDE + PAGE - 1};
    for (int i = 0; i < 4; i++) {
        if (!sigsetjmp(faulted, 1)) put(memory + starts[i]), printf("%d bytes did not fault\n", bytes), exit(1);
        for (int at = 0; at < ALL; at++)
            if (memory[at]) printf("%d bytes from %d wrote %d\n", bytes, starts[i], at), exit(1);
    }
}

