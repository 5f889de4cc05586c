// Loops as a bytecode translator writes them, with a helper for every check. `./loops NAME` runs one.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INTS = 11, DOUBLES, VALUES, POINT, NODE, STACK };
enum { SIZE = 200, REPEATS = 50 };

// A small integer has its low bit set.
typedef intptr_t Value;
typedef struct { int class; } Object;
typedef struct { Object header; int length; int32_t items[]; } Ints;
typedef struct { Object header; int length; double items[]; } Doubles;
typedef struct { Object header; int length; Value items[]; } Values;
typedef struct { Object header; int32_t x, y; Object *items; } Point;
typedef struct { Object header; Value value; Object *next; } Node;
typedef struct { Object header; int top; Object *items; } Stack;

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
static void push(Object *o, Value v) {
    *value_at(((Stack *)cast(o, STACK))->items, ((Stack *)cast(o, STACK))->top) = v;
    ((Stack *)cast(o, STACK))->top = add(((Stack *)cast(o, STACK))->top, 1);
}
static Value pop(Object *o) {
    ((Stack *)cast(o, STACK))->top = sub(((Stack *)cast(o, STACK))->top, 1);
    return *value_at(((Stack *)cast(o, STACK))->items, ((Stack *)cast(o, STACK))->top);
}

// In the other way of boxing, an integer lies in a NaN.
static int is_int(uint64_t v) { return v >> 48 == 0xfffe; }
static uint64_t box_int(int n) { return 0xfffeull << 48 | (uint32_t)n; }
static int unbox_int(uint64_t v) { if (!is_int(v)) fail("tag"); return (int)v; }
static uint64_t box_double(double d) { uint64_t v; memcpy(&v, &d, 8); return v; }
static double to_double(uint64_t v) { double d; memcpy(&d, &v, 8); return is_int(v) ? unbox_int(v) : d; }
static uint64_t generic_add(uint64_t a, uint64_t b) {
    return is_int(a) && is_int(b) ? box_int(add(unbox_int(a), unbox_int(b))) : box_double(to_double(a) + to_double(b));
}

typedef struct { Object *ints, *others, *xs, *ys, *values, *rows, *point, *list, *stack; int count; } World;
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

KERNEL(histogram) {
    Object *a = w->ints, *bins = w->others;
    for (int i = 0; i < 16; i = add(i, 1)) *int_at(bins, i) = 0;
    for (int i = 0; i < int_count(a); i = add(i, 1)) {
        int bin = *int_at(a, i) % 16;
        *int_at(bins, bin) = add(*int_at(bins, bin), 1);
    }
    return *int_at(bins, 3);
}

KERNEL(binary_search) {
    Object *a = w->ints;
    int found = 0;
    for (int key = 0; key < w->count; key = add(key, 3)) {
        int low = 0, high = sub(int_count(a), 1);
        while (low <= high) {
            int middle = add(low, sub(high, low) / 2);
            if (*int_at(a, middle) == key) { found = add(found, middle); break; }
            if (*int_at(a, middle) < key) low = add(middle, 1); else high = sub(middle, 1);
        }
    }
    return found;
}

KERNEL(pairs) {
    Object *a = w->ints;
    int total = 0;
    for (int i = 0; add(i, 1) < int_count(a); i = add(i, 2)) total = add(total, mul(*int_at(a, i), *int_at(a, add(i, 1))));
    return total;
}

KERNEL(flat_product) {
    Object *x = w->xs, *y = w->ys;
    int n = w->count / 16;
    for (int i = 0; i < n; i = add(i, 1))
        for (int j = 0; j < n; j = add(j, 1)) {
            double total = 0;
            for (int k = 0; k < n; k = add(k, 1))
                total += *double_at(x, add(mul(i, n), k)) * *double_at(x, add(mul(k, n), j));
            *double_at(y, add(mul(i, n), j)) = total;
        }
    return (long)*double_at(y, 5);
}

KERNEL(reverse) {
    Object *a = w->ints;
    for (int i = 0, j = sub(int_count(a), 1); i < j; i = add(i, 1), j = sub(j, 1)) {
        int first = *int_at(a, i);
        *int_at(a, i) = *int_at(a, j), *int_at(a, j) = first;
    }
    return *int_at(a, 1);
}

KERNEL(collatz) {
    Value steps = box(0);
    for (Value start = box(1); less(start, box(w->count / 8)); start = plus(start, box(1)))
        for (Value n = start; unbox(n) != 1; steps = plus(steps, box(1)))
            n = unbox(n) % 2 ? plus(plus(plus(n, n), n), box(1)) : box(unbox(n) / 2);
    return unbox(steps);
}

KERNEL(counter_field) {
    Object *self = w->point, *xs = w->xs;
    point(self)->y = 0;
    for (int i = 0; i < double_count(xs); i = add(i, 1))
        if (*double_at(xs, i) > 20) point(self)->y = add(point(self)->y, point(self)->x);
    return point(self)->y;
}

KERNEL(pushes) {
    Object *self = w->stack, *from = w->values;
    ((Stack *)cast(self, STACK))->top = 0;
    for (int i = 0; i < value_count(from); i = add(i, 1)) push(self, plus(*value_at(from, i), box(2)));
    Value total = box(0);
    while (((Stack *)cast(self, STACK))->top > 0) total = plus(total, pop(self));
    return unbox(total);
}

KERNEL(by_mode) {
    Object *a = w->ints;
    int total = 0, mode = point(w->point)->x;
    for (int i = 0; i < int_count(a); i = add(i, 1))
        total = mode == 3 ? add(total, *int_at(a, i)) : sub(total, mul(*int_at(a, i), mode));
    return total;
}

KERNEL(rare_branch) {
    Object *a = w->ints, *out = w->xs;
    double total = 0;
    for (int i = 0; i < int_count(a); i = add(i, 1))
        if (*int_at(a, i) & 1) total += *double_at(out, i) * point(w->point)->x;
    return (long)total;
}

KERNEL(nan_boxed) {
    Object *xs = w->xs;
    uint64_t total = box_double(0);
    for (uint64_t i = box_int(0); unbox_int(i) < double_count(xs); i = generic_add(i, box_int(1)))
        total = generic_add(total, box_double(*double_at(xs, unbox_int(i))));
    return (long)to_double(total);
}

KERNEL(shifted_copy) {
    Object *from = w->ints, *to = w->others;
    int skip = point(w->point)->x, count = sub(w->count, skip);
    for (int i = 0; i != count; i = add(i, 1)) *int_at(to, i) = *int_at(from, add(skip, i)) ^ i;
    return *int_at(to, 4);
}

KERNEL(bubble) {
    Object *a = w->others;
    int n = w->count / 8, swaps = 0;
    for (int i = 0; i < n; i = add(i, 1)) *int_at(a, i) = mul(i, 29) & 31;
    for (int i = 0; i < n; i = add(i, 1))
        for (int j = 0; j < sub(sub(n, i), 1); j = add(j, 1))
            if (*int_at(a, j) > *int_at(a, add(j, 1))) {
                int first = *int_at(a, j);
                *int_at(a, j) = *int_at(a, add(j, 1)), *int_at(a, add(j, 1)) = first, swaps = add(swaps, 1);
            }
    return swaps;
}

KERNEL(maximum) {
    Object *a = w->values;
    Value best = *value_at(a, 0), hash = box(0);
    for (int i = 1; i < value_count(a); i = add(i, 1)) {
        if (less(best, *value_at(a, i))) best = *value_at(a, i);
        hash = box((unbox(hash) * 31 + unbox(best)) % 65521);
    }
    return unbox(hash);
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
        ROW(tagged), ROW(fibonacci), ROW(list), ROW(insertion_sort), ROW(sieve), ROW(histogram), ROW(binary_search),
        ROW(pairs), ROW(flat_product), ROW(reverse), ROW(collatz), ROW(counter_field), ROW(pushes), ROW(by_mode),
        ROW(rare_branch), ROW(nan_boxed), ROW(shifted_copy), ROW(bubble), ROW(maximum),
    };
    World w = {
        make(INTS, 4, SIZE), make(INTS, 4, SIZE), make(DOUBLES, 8, SIZE), make(DOUBLES, 8, SIZE),
        make(VALUES, 8, SIZE), make(VALUES, 8, 8), make(POINT, 0, 3), 0, make(STACK, 0, 0), SIZE,
    };
    point(w.point)->x = 3, point(w.point)->items = w.ints;
    ((Stack *)w.stack)->items = make(VALUES, 8, SIZE);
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
