#include "index/lock.h"

#include <time.h>

#include "index/dirty.h"

enum { SPINS = 1500, NAPS = 25, NAP_NANOSECONDS = 2000000 };

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Short, because the post that would end it is lost if the releaser is killed. */
static void nap(sem_t *semaphore) {
#if defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 30)
#define NAP_CLOCK CLOCK_MONOTONIC
#define WAIT_UNTIL(semaphore, time) sem_clockwait(semaphore, NAP_CLOCK, time)
#else
#define NAP_CLOCK CLOCK_REALTIME
#define WAIT_UNTIL(semaphore, time) sem_timedwait(semaphore, time)
#endif
    struct timespec until;
    clock_gettime(NAP_CLOCK, &until);
    until.tv_nsec += NAP_NANOSECONDS;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    WAIT_UNTIL(semaphore, &until);
}

/* The swap pairs with the store in lock_release. */
static bool take_from(Handle *handle, u64 owner) {
    return SWAP_IF(handle->ring->control->lock_owner, owner, handle->number);
}

Status lock_acquire(Handle *handle, bool patient) {
    Ring *ring = handle->ring;
    Control *control = ring->control;
    for (int spin = 0; spin < SPINS; spin++) {
        if (!LOAD(control->lock_owner, relaxed) && take_from(handle, 0)) return OK;
        relax();
    }
    if (!patient) return AGAIN;

    count(handle, LOCK_WAITS, 1);
    for (int naps = 0; naps < NAPS; naps++) {
        /* A flag, where a count of waiters would be wrong for ever after one was killed. Both accesses are
         * sequentially consistent, as in lock_release: we see the lock free, or the releaser sees the flag. */
        atomic_store(&control->lock_wanted, 1);
        u64 owner = atomic_load(&control->lock_owner);
        if (owner && is_alive(ring, owner)) {
            nap(ring->semaphore);
        } else if (take_from(handle, owner)) {
            if (owner) {
                FAULT_POINT("takeover");
                count(handle, TAKEOVERS, 1);
                dirty_mark(ring, 0, ring->capacity);
            }
            return OK;
        }
    }
    return LOCKED;
}

void lock_release(Handle *handle) {
    Control *control = handle->ring->control;
    atomic_store(&control->lock_owner, 0); /* pairs with take_from */
    FAULT_POINT("unlock");
    if (atomic_load(&control->lock_wanted) && atomic_exchange(&control->lock_wanted, 0))
        sem_post(handle->ring->semaphore);
}
