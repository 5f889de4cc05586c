// Calls the functions of abi.mir, and is called by them, as the C compiler understands the System V ABI.
#include <assert.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

typedef float four __attribute__((vector_size(16)));
struct big { long words[25]; };
struct counters { long sum; unsigned char down; int parity; };

int thread_locals(void), far_entry(long), forward(char *, const char *, ...), print(char *, const char *, double, int);
__int128 relay(long, struct big, __int128, four);
double negated(double *);
float signed_like(float, float *);
int put_byte(char *, char, long);
char *caller(void);
void count(struct counters *);

__thread int theirs = 10;
int far_table[] = {1, 2, 3, 4};
static struct counters counters;

__int128 receive(four vector, struct big big, __int128 wide) {
    return wide + big.words[0] + big.words[24] + (long)vector[3];
}

static void *work(void *unused) {
    assert(thread_locals() == 16 && thread_locals() == 26);
    for (int i = 0; i < 100001; i++) count(&counters);
    return unused;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, 0, work, 0);
    work(0);
    pthread_join(other, 0);
    assert(counters.sum == 600006 && counters.down == (unsigned char)-200002 && counters.parity == 0);
    assert(far_entry(2) == 4);

    char text[200];
    forward(text, "%d %d %d %d %d %d %g %g %g %g %g %g %g %g %g %s", 1, 2, 3, 4, 5, 6, 1., 2., 3., 4., 5., 6., 7., 8.,
            9.5, "end");
    assert(!strcmp(text, "1 2 3 4 5 6 1 2 3 4 5 6 7 8 9.5 end"));
    print(text, "%d %g %d %d %d %d %d %g", 1.5, 1);
    assert(!strcmp(text, "1 1.5 2 3 4 5 6 0.25"));

    struct big big = {{100}};
    assert(relay(20, big, (__int128)1 << 100, (four){0, 0, 0, 3}) == ((__int128)1 << 100) + 123 && !big.words[24]);

    char *page = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *end = page + 4096;
    mprotect(end, 4096, PROT_NONE);
    ((double *)end)[-1] = -2;
    assert(negated((double *)end - 1) == 2 && signed_like(3, (float *)end - 1) == -3);
    assert(put_byte(page, 7, 0x900) == 1 && *page == 7);
    assert(caller() > (char *)main && caller() < (char *)main + 4096);
    return 0;
}
