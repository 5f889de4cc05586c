// A stack machine with `switch` dispatch. It runs three programs, and C works out the same answers.
#include <stdio.h>
#include <stdlib.h>

enum { PUSH, GET, SET, LOAD, STORE, DUP, DROP, ADD, SUB, MUL, AND, XOR, SHR, LESS, EQUAL, JUMP, UNLESS, CALL, RETURN, HALT };
enum { CELLS = 20000 };
static int code[512], end;
static unsigned heap[CELLS];

__attribute__((noinline)) static unsigned run(int start, unsigned argument) {
  static unsigned stack[1024];
  unsigned *top = stack, *locals = stack;
  const int *pc = code + start;
  *top = argument;
  for (;;) {
    switch (*pc++) {
      case PUSH: *++top = *pc++; break;
      case GET: *++top = locals[*pc++]; break;
      case SET: locals[*pc++] = *top--; break;
      case LOAD: *top = heap[*top]; break;
      case STORE: heap[top[-1]] = *top, top -= 2; break;
      case DUP: top[1] = *top, top++; break;
      case DROP: top--; break;
      case ADD: top--, *top += top[1]; break;
      case SUB: top--, *top -= top[1]; break;
      case MUL: top--, *top *= top[1]; break;
      case AND: top--, *top &= top[1]; break;
      case XOR: top--, *top ^= top[1]; break;
      case SHR: top--, *top >>= top[1]; break;
      case LESS: top--, *top = *top < top[1]; break;
      case EQUAL: top--, *top = *top == top[1]; break;
      case JUMP: pc = code + *pc; break;
      case UNLESS: pc = *top-- ? pc + 1 : code + *pc; break;
      case CALL: top[1] = pc + 1 - code, top[2] = locals - stack, locals = top, top += 2, pc = code + *pc; break;
      case RETURN: *locals = *top, top = locals, pc = code + top[1], locals = stack + top[2]; break;
      case HALT: return *top;
      default: return 0;
    }
  }
}

static void append(const int *words, int count) {
  for (int i = 0; i < count; i++) code[end++] = words[i];
}

// Gives the place of the last word, for a jump to be patched.
#define EMIT(...) (append((int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__}) / sizeof(int)), end - 1)

static int assemble_fib(void) {
  int fib = end, large = EMIT(GET, 0, PUSH, 2, LESS, UNLESS, 0);
  code[large] = EMIT(GET, 0, RETURN) + 1;
  EMIT(GET, 0, PUSH, 1, SUB, CALL, fib, GET, 0, PUSH, 2, SUB, CALL, fib, ADD, RETURN);
  return EMIT(CALL, fib, HALT) - 2;
}

// Local 0 is the mark for this run, 1 the candidate, 2 its multiple and 3 the count.
static int assemble_sieve(void) {
  int start = end, outer = EMIT(PUSH, 2, PUSH, 0, PUSH, 0) + 1;
  int done = EMIT(GET, 1, PUSH, CELLS, LESS, UNLESS, 0);
  int composite = EMIT(GET, 1, LOAD, GET, 0, XOR, UNLESS, 0);
  int inner = EMIT(GET, 3, PUSH, 1, ADD, SET, 3, GET, 1, SET, 2) + 1;
  int marked = EMIT(GET, 2, GET, 1, ADD, DUP, SET, 2, PUSH, CELLS, LESS, UNLESS, 0);
  code[composite] = code[marked] = EMIT(GET, 2, GET, 0, STORE, JUMP, inner) + 1;
  code[done] = EMIT(GET, 1, PUSH, 1, ADD, SET, 1, JUMP, outer) + 1;
  EMIT(HALT);
  return start;
}

// Local 0 is the number and 1 the steps so far.
static int assemble_collatz(void) {
  int start = end, loop = EMIT(PUSH, 0) + 1, more = EMIT(GET, 0, PUSH, 1, EQUAL, UNLESS, 0);
  code[more] = EMIT(HALT) + 1;
  int even = EMIT(PUSH, 1, ADD, GET, 0, DUP, PUSH, 1, AND, UNLESS, 0);
  code[even] = EMIT(PUSH, 3, MUL, PUSH, 1, ADD, SET, 0, JUMP, loop) + 1;
  EMIT(DUP, PUSH, 1, SHR, SET, 0, DROP, JUMP, loop);
  return start;
}

int main(int argc, char **argv) {
  int fib = assemble_fib(), sieve = assemble_sieve(), collatz = assemble_collatz();
  unsigned sum = 0;
  for (int round = argc > 1 ? atoi(argv[1]) : 1; round > 0; round--) {
    if (run(fib, 24) != 46368 || run(sieve, round) != 2262) return 1;
    for (unsigned first = round; first < round + 1500; first++) {
      unsigned steps = 0;
      for (unsigned n = first; n != 1; n = n & 1 ? 3 * n + 1 : n / 2) steps++;
      if (run(collatz, first) != steps) return 1;
      sum = sum * 31 + steps;
    }
  }
  printf("checksum %X\n", sum);
  return 0;
}
