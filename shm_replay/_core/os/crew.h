/* Threads that share a caller's tasks. The caller works too, and never waits for a thread that has yet to wake. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_THREADS = 64 };

/* `thread` is below the crew's size, and 0 for the caller. */
typedef void Task(void *context, size_t index, int thread);

/* All zeros, with a size, is one whose threads start when they are first needed. They do not follow a fork. */
typedef struct {
    int size, started; /* the first counts the caller */
    pthread_t threads[MAX_THREADS];
    Task *task;
    void *context;
    uint32_t count;
    _Atomic uint32_t unclaimed, unfinished, sleepers, numbered;
} Crew;

/* Returns once all are done. If threads cannot be had, the caller does it all. */
void crew_run(Crew *crew, Task *task, void *context, uint32_t count);
void crew_close(Crew *crew);
