#include <pthread.h>

__thread int host_local = 40;

static void *start(void *function) { return (void *)((long (*)(void))function)(); }

long on_another_thread(long (*function)(void)) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, 0, start, (void *)function);
    pthread_join(thread, &result);
    return (long)result;
}
