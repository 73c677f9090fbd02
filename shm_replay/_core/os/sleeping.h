/* What one process or thread sleeps on until another wakes it. Every sleep has an end. */
#pragma once

#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/clock.h"

typedef sem_t Semaphore;

/* Whether the C library keeps the files of semaphores apart from those of segments, by "sem." before their names. */
#ifdef __GLIBC__
enum { PREFIXES_SEMAPHORES = true };
#else
enum { PREFIXES_SEMAPHORES = false };
#endif

/* Null with errno on failure. */
static inline Semaphore *semaphore_open(const char *name) {
    Semaphore *semaphore = sem_open(name, 0);
    return semaphore == SEM_FAILED ? NULL : semaphore;
}

static inline void semaphore_close(Semaphore *semaphore) { sem_close(semaphore); }
static inline void semaphore_post(Semaphore *semaphore) { sem_post(semaphore); }

static inline void semaphore_wait(Semaphore *semaphore, long microseconds) {
#if defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 30)
    struct timespec until = time_after(CLOCK_MONOTONIC, microseconds);
    sem_clockwait(semaphore, CLOCK_MONOTONIC, &until);
#else
    struct timespec until = time_after(CLOCK_REALTIME, microseconds);
    sem_timedwait(semaphore, &until);
#endif
}

enum { FUTEX_SLEEP = 0, FUTEX_ROUSE = 1 }; /* Linux's numbers for wait and wake; musl has no header of them */

/* The word may be in memory that processes share. */
static inline void sleep_while_equal(_Atomic uint32_t *word, uint32_t value, long microseconds) {
    struct timespec length = {microseconds / 1000000, microseconds % 1000000 * 1000};
    syscall(SYS_futex, word, FUTEX_SLEEP, value, &length, NULL, 0);
}

static inline void wake_sleepers(_Atomic uint32_t *word) {
    syscall(SYS_futex, word, FUTEX_ROUSE, INT_MAX, NULL, NULL, 0);
}

static inline bool mutex_lock_within(pthread_mutex_t *mutex, long microseconds) {
    struct timespec until = time_after(CLOCK_REALTIME, microseconds);
    return pthread_mutex_timedlock(mutex, &until) == 0;
}
