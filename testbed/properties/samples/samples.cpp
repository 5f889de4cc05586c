// The source of the LLVM IR here, which the `llvm-text` property damages. The IR was made by:
//   clang++-19 -O2 -S -emit-llvm samples.cpp -o x86_64.ll
//   ../../hexagon/cc -O1 -fno-exceptions -S -emit-llvm samples.cpp -o hexagon.ll
struct Point { int x : 5, y : 19; double weight; char name[9]; };
typedef float Floats __attribute__((vector_size(16)));
struct Guard { ~Guard(); };
extern int external(const char *, ...);
static thread_local int depth;
Point points[2] = {{1, -2, 0.5, "größe"}};
const void *table[] = {&points[1].weight, "text"};

long sum(const short *values, int count) {
  long total = 0;
  for (int i = 0; i < count; i++) total += values[i];
  return total;
}
Point moved(Point point, Floats by) {
  Floats twice = __builtin_shufflevector(by, by, 3, 2, 1, 0) * by;
  point.x += twice[1];
  point.weight = __builtin_fmax(point.weight, twice[2]);
  return point;
}
int interpret(const unsigned char *code, unsigned long long value) {
  static void *handlers[] = {&&add, &&turn, &&done};
  goto *handlers[*code++];
add:
  if (__builtin_add_overflow(value, *code++, &value)) __builtin_trap();
  goto *handlers[*code++];
turn:
  value = value << 3 | value >> 61;
  goto *handlers[*code++];
done:
  switch (value) {
  case 1: return __atomic_fetch_add(&depth, 2, __ATOMIC_SEQ_CST);
  case 2: case 9: return external("%f", 1.5);
  default: return __builtin_popcountll(value) / 7;
  }
}
int first(int count, ...) {
  __builtin_va_list list;
  __builtin_va_start(list, count);
  char *buffer = (char *)__builtin_alloca(count);
  __builtin_memset(buffer, __builtin_va_arg(list, int), count);
  Guard guard;
#ifdef __EXCEPTIONS
  try { return external(buffer); } catch (int code) { return code; }
#endif
  return external(buffer);
}
