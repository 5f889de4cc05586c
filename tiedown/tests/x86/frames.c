// Calls each function of frames.mir twice: one instruction at a time, unwinding at each; and on a stack that grows
// only when the page just below it is touched.
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unwind.h>

typedef long function(long, long, long, long, long, long, long, long);
#define FUNCTIONS(X) \
    X(wrapped) X(preserving) X(two_pages) X(many_pages) X(aligned) X(page_aligned) X(dynamic) X(probe_keeps_registers) \
    X(pinning) X(pinning_late) X(pinning_leaf) X(pinning_many_pages)
#define DECLARE(name) function name;
FUNCTIONS(DECLARE)

enum { PAGE = 4096, STACK = 1 << 20 };
static const char *name;
static function *current;
static long steps, result;
static char *lowest;

static void fail(const char *what, long at) {
    printf("%s: %s (%ld)\n", name, what, at);
    exit(1);
}

// Calls `f` with the trap flag set, and each callee-saved register holding 100 plus its DWARF number.
long stepped(long first, function *f);
extern char returned[], stepped_end[];
__asm__(".text\nstepped:\n.cfi_startproc\n.cfi_undefined rip\n"
        "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15; push %rax; push $8; push $7\n"
        "mov $103, %ebx; mov $106, %ebp; mov $112, %r12d; mov $113, %r13d; mov $114, %r14d; mov $115, %r15d\n"
        "mov %rsi, %rax; mov $2, %esi; mov $3, %edx; mov $4, %ecx; mov $5, %r8d; mov $6, %r9d\n"
        "pushf; orl $0x100, (%rsp); popf; call *%rax\n"
        "returned: pushf; andl $~0x100, (%rsp); popf\n"
        "add $24, %rsp; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret\n"
        "stepped_end:\n.cfi_endproc");

static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *restored) {
    if (_Unwind_GetIP(frame) != (uintptr_t)returned) return _URC_NO_REASON;
    static const int saved[] = {3, 6, 12, 13, 14, 15};
    for (int i = 0; i < 6; i++) *(int *)restored += _Unwind_GetGR(frame, saved[i]) == 100u + saved[i];
    return _URC_END_OF_STACK;
}

static void on_step(int signal, siginfo_t *info, void *context) {
    char *ip = (char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    if (ip >= (char *)stepped && ip < stepped_end) return;
    int restored = 0;
    _Unwind_Backtrace(visit, &restored);
    if (restored != 6) fail("unwinding lost the caller's registers", ip - (char *)current);
    steps++;
}

static void on_fault(int signal, siginfo_t *info, void *context) {
    char *address = info->si_addr;
    if (address >= lowest || address < lowest - PAGE) fail("an access skipped the guard page", lowest - address);
    lowest -= PAGE;
    mprotect(lowest, PAGE, PROT_READ | PROT_WRITE);
}

static void call_current(void) { result = current(1, 2, 3, 4, 5, 6, 7, 8); }

static void check(const char *its_name, function *f) {
    name = its_name, current = f, steps = 0;
    for (long first = 0; first < 2; first++)
        if ((result = stepped(first, f)) != 35 + first) fail("wrong result", result);
    if (steps < 10) fail("single-stepping does not work here", steps);

    ucontext_t outer, inner;
    getcontext(&inner);
    char *stack = mmap(0, STACK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK};
    inner.uc_link = &outer;
    lowest = stack + STACK, result = 0;
    makecontext(&inner, call_current, 0);
    swapcontext(&outer, &inner);
    if (result != 36) fail("wrong result on the growing stack", result);
}

int main(void) {
    static char spare[1 << 17];
    sigaltstack(&(stack_t){.ss_sp = spare, .ss_size = sizeof spare}, 0);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK}, 0);
#define CHECK(name) check(#name, name);
    FUNCTIONS(CHECK)
    return 0;
}
