/* What every file of the core uses. Only bind/ knows of Python, and only os/ of Linux. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t u64;
typedef uint32_t u32;
typedef _Atomic u64 Word;

#define LOAD(place, order) atomic_load_explicit(&(place), memory_order_##order)
#define STORE(place, value, order) atomic_store_explicit(&(place), value, memory_order_##order)
#define FENCE(order) atomic_thread_fence(memory_order_##order)
/* Sequentially consistent. On failure, `expected` receives the value found. */
#define SWAP_IF(place, expected, value) atomic_compare_exchange_strong(&(place), &(expected), value)
#define ALWAYS_INLINE inline __attribute__((always_inline)) /* for constant arguments to shape the code */
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Named places between the steps of a protocol, at which a test build can kill or stop itself. */
#ifdef SHM_REPLAY_FAULTS
void fault_point(const char *name);
#define FAULT_POINT(name) fault_point(name)
#else
#define FAULT_POINT(name) ((void)0)
#endif

/* Some lists are macros, to be expanded twice: into an enum, and into the names that Python gets (bind/table.c). */
#define AS_ENUMERATOR(constant, name) constant,

typedef enum {
    OK,
    AGAIN,     /* unfinished but not blocked: call again (see effort.h) */
    TOO_FEW,   /* fewer steps than min_size */
    NO_WINDOW, /* not enough rows that can be drawn */
    LOCKED,    /* a live learner holds the index */
    NO_SLOT,   /* every slot is being written by someone else */
    NO_SEAT,   /* MAX_SEATS handles are open */
    GAP,       /* an observation differs from the previous next observation */
    NO_MEMORY,
    OS_ERROR, /* see errno */
    CLOSED,
    TOO_EARLY, /* this side is ahead of the rate limit */
    TOO_LARGE, /* a call that the rate limit could never let through */
    DAMAGED,
    NO_ROOM,    /* back-pressure: learners have yet to take the rows that would be evicted */
    NEVER_FITS, /* ... and they never could */
    ALL_TAKEN,  /* too few windows are left to take */
    TOO_LONG,   /* a row's values are more than the budget allows */
    DISK_ERROR, /* see errno */
} Status;

static inline u64 high_product(u64 a, u64 b) { return (u64)(((unsigned __int128)a * b) >> 64); }

/* Into the second-level cache, which can wait for twice as many lines at a time as the first. */
static inline void prefetch(const void *place) { __builtin_prefetch(place, 0, 1); }

/* Each line of so many bytes, and no other: misses are what a draw costs. */
static inline void prefetch_bytes(const void *first, size_t size) {
    for (uintptr_t line = (uintptr_t)first & -(uintptr_t)64; line < (uintptr_t)first + size; line += 64)
        prefetch((const void *)line);
}

static inline u32 bits_of(float value) {
    u32 bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(u32 bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* memcpy, without the call for the small sizes that most fields have. */
static inline void copy_value(char *to, const char *from, size_t size) {
    if (size > 32) {
        memcpy(to, from, size);
    } else if (size >= 16) {
        memcpy(to, from, 16);
        memcpy(to + size - 16, from + size - 16, 16);
    } else if (size >= 8) {
        memcpy(to, from, 8);
        memcpy(to + size - 8, from + size - 8, 8);
    } else if (size >= 4) {
        memcpy(to, from, 4);
        memcpy(to + size - 4, from + size - 4, 4);
    } else if (size) {
        to[0] = from[0];
        to[size / 2] = from[size / 2];
        to[size - 1] = from[size - 1];
    }
}
