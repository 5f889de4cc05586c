// Loops as a bytecode translator writes them, with a helper for every check. `./loops NAME` runs one.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INTS = 11, DOUBLES, VALUES, POINT, NODE };
enum { SIZE = 200, REPEATS = 50 };

// A small integer has its low bit set.
typedef intptr_t Value;
typedef struct { int class; } Object;
typedef struct { Object header; int length; int32_t items[]; } Ints;
typedef struct { Object header; int length; double items[]; } Doubles;
typedef struct { Object header; int length; Value items[]; } Values;
typedef struct { Object header; int32_t x, y; Object *items; } Point;
typedef struct { Object header; Value value; Object *next; } Node;

__attribute__((noinline, noreturn, cold)) static void fail(const char *why) { puts(why), exit(1); }
static Object *not_null(Object *o) { if (!o) fail("null"); return o; }
static Object *cast(Object *o, int class) { if (not_null(o)->class != class) fail("class"); return o; }
static int in_bounds(int i, int length) { if ((unsigned)i >= (unsigned)length) fail("bounds"); return i; }
static int add(int a, int b) { int c; if (__builtin_add_overflow(a, b, &c)) fail("overflow"); return c; }
static int sub(int a, int b) { int c; if (__builtin_sub_overflow(a, b, &c)) fail("overflow"); return c; }
static int mul(int a, int b) { int c; if (__builtin_mul_overflow(a, b, &c)) fail("overflow"); return c; }
static int is_small(Value v) { return v & 1; }
static Value box(intptr_t n) { return (Value)((uintptr_t)n << 1 | 1); }
static intptr_t unbox(Value v) { if (!is_small(v)) fail("tag"); return v >> 1; }
static Object *object(Value v) { if (is_small(v)) fail("tag"); return (Object *)v; }
static Value plus(Value a, Value b) {
    Value c;
    unbox(a), unbox(b);
    if (__builtin_add_overflow(a, b - 1, &c)) fail("overflow");
    return c;
}
static int less(Value a, Value b) { return unbox(a) < unbox(b); }

static int int_count(Object *a) { return ((Ints *)cast(a, INTS))->length; }
static int32_t *int_at(Object *a, int i) { return &((Ints *)cast(a, INTS))->items[in_bounds(i, int_count(a))]; }
static int double_count(Object *a) { return ((Doubles *)cast(a, DOUBLES))->length; }
static double *double_at(Object *a, int i) { return &((Doubles *)cast(a, DOUBLES))->items[in_bounds(i, double_count(a))]; }
static int value_count(Object *a) { return ((Values *)cast(a, VALUES))->length; }
static Value *value_at(Object *a, int i) { return &((Values *)cast(a, VALUES))->items[in_bounds(i, value_count(a))]; }
static Point *point(Object *o) { return (Point *)cast(o, POINT); }
static Node *node(Object *o) { return (Node *)cast(o, NODE); }

typedef struct { Object *ints, *others, *xs, *ys, *values, *rows, *point, *list; int count; } World;
#define KERNEL(name) __attribute__((noinline)) long name(World *w)

KERNEL(sum) {
    Object *a = w->ints;
    int total = 0;
    for (int i = 0; i < int_count(a); i = add(i, 1)) total = add(total, *int_at(a, i));
    return total;
}

KERNEL(backwards) {
    Object *a = w->ints;
    int total = 0;
    for (int i = sub(int_count(a), 1); i >= 0; i = sub(i, 1)) total = add(total, *int_at(a, i) & 3);
    return total;
}

KERNEL(axpy) {
    Object *x = w->xs, *y = w->ys;
    for (int i = 0; i < double_count(x); i = add(i, 1)) *double_at(y, i) = *double_at(y, i) + 0.5 * *double_at(x, i);
    return (long)*double_at(y, 7);
}

KERNEL(through_fields) {
    Object *self = w->point;
    int total = 0;
    for (int i = 0; i < int_count(point(self)->items); i = add(i, 1))
        total = add(total, mul(*int_at(point(self)->items, i), point(self)->x));
    return total;
}

KERNEL(neighbours) {
    Object *a = w->ints, *out = w->others;
    for (int i = 1; i < sub(int_count(a), 1); i = add(i, 1))
        *int_at(out, i) = add(add(*int_at(a, sub(i, 1)), *int_at(a, i)), *int_at(a, add(i, 1)));
    return *int_at(out, 9);
}

KERNEL(matrix) {
    Object *rows = w->rows;
    double total = 0;
    for (int i = 0; i < value_count(rows); i = add(i, 1))
        for (int j = 0; j < double_count(object(*value_at(rows, i))); j = add(j, 1))
            total += *double_at(object(*value_at(rows, i)), j);
    return (long)total;
}

KERNEL(tagged) {
    Value array = (Value)w->values, total = box(0);
    for (Value i = box(0); less(i, box(value_count(object(array)))); i = plus(i, box(1)))
        total = plus(total, *value_at(object(array), (int)unbox(i)));
    return unbox(total);
}

KERNEL(fibonacci) {
    Value a = box(w->count), b = box(1), count = box(w->count);
    for (Value i = box(0); less(i, count); i = plus(i, box(1))) {
        Value next = box(unbox(plus(a, b)) & 0xffff);
        a = b, b = next;
    }
    return unbox(b);
}

KERNEL(list) {
    Value total = box(0);
    for (Object *at = w->list; at; at = node(at)->next) total = plus(total, node(at)->value);
    return unbox(total);
}

KERNEL(insertion_sort) {
    Object *a = w->others;
    for (int i = 0; i < int_count(a); i = add(i, 1)) *int_at(a, i) = mul(i, 37) % 101;
    for (int i = 1; i < int_count(a); i = add(i, 1)) {
        int key = *int_at(a, i), j = i;
        for (; j > 0 && *int_at(a, sub(j, 1)) > key; j = sub(j, 1)) *int_at(a, j) = *int_at(a, sub(j, 1));
        *int_at(a, j) = key;
    }
    return *int_at(a, 100);
}

KERNEL(sieve) {
    Object *a = w->others;
    int primes = 0;
    for (int i = 0; i < int_count(a); i = add(i, 1)) *int_at(a, i) = 1;
    for (int i = 2; i < int_count(a); i = add(i, 1)) {
        if (!*int_at(a, i)) continue;
        primes = add(primes, 1);
        for (int j = add(i, i); j < int_count(a); j = add(j, i)) *int_at(a, j) = 0;
    }
    return primes;
}

static void *make(int class, size_t bytes, int length) {
    Ints *made = calloc(1, 32 + bytes * length);
    made->header.class = class, made->length = length;
    return made;
}

int main(int argc, char **argv) {
    static const struct { const char *name; long (*run)(World *); } kernels[] = {
#define ROW(name) {#name, name}
        ROW(sum), ROW(backwards), ROW(axpy), ROW(through_fields), ROW(neighbours), ROW(matrix),
        ROW(tagged), ROW(fibonacci), ROW(list), ROW(insertion_sort), ROW(sieve),
    };
    World w = {
        make(INTS, 4, SIZE), make(INTS, 4, SIZE), make(DOUBLES, 8, SIZE), make(DOUBLES, 8, SIZE),
        make(VALUES, 8, SIZE), make(VALUES, 8, 8), make(POINT, 0, 3), 0, SIZE,
    };
    point(w.point)->x = 3, point(w.point)->items = w.ints;
    for (int i = 0; i < SIZE; i++) {
        Node *first = make(NODE, 0, 0);
        first->value = *value_at(w.values, i) = box(i), first->next = w.list, w.list = &first->header;
        *int_at(w.ints, i) = i, *double_at(w.xs, i) = i, *value_at(w.rows, i % 8) = (Value)w.xs;
    }
    for (size_t k = 0; k < sizeof kernels / sizeof *kernels; k++) {
        if (argc < 2) puts(kernels[k].name);
        if (argc < 2 || strcmp(argv[1], kernels[k].name)) continue;
        long total = 0;
        for (int repeat = 0; repeat < REPEATS; repeat++) total += kernels[k].run(&w);
        printf("%ld\n", total);
    }
}
