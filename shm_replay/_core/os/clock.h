/* Time, and letting others run. */
#pragma once

#include <sched.h>
#include <stdint.h>
#include <time.h>

/* On the monotonic clock. Coarse, which makes it cost a few nanoseconds. */
static inline uint64_t milliseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return (uint64_t)time.tv_sec * 1000 + (uint64_t)time.tv_nsec / 1000000;
}

static inline struct timespec time_after(clockid_t clock, long microseconds) {
    struct timespec time;
    clock_gettime(clock, &time);
    time.tv_nsec += 1000 * microseconds;
    return (struct timespec){time.tv_sec + time.tv_nsec / 1000000000, time.tv_nsec % 1000000000};
}

static inline void sleep_for(long microseconds) { nanosleep(&(struct timespec){.tv_nsec = 1000 * microseconds}, NULL); }
static inline void yield_the_core(void) { sched_yield(); }

/* Between two looks of a spin. */
static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}
