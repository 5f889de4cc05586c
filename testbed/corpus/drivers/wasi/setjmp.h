// WebAssembly 2.0 cannot leave a function but by returning. This serves a program that jumps only on an error.
typedef int jmp_buf[1];
#define setjmp(buffer) 0
#define _setjmp setjmp
#define longjmp(buffer, value) __builtin_trap()
#define _longjmp longjmp
