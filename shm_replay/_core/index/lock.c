#include "index/lock.h"

#include "index/dirty.h"
#include "ring/edits.h"

/* A nap is short, because the post that would end it is lost if the releaser is killed. */
enum { SPINS = 1500, NAPS = 25, NAP_MICROSECONDS = 2000, MICROSECONDS_TO_WAKE = 200 };

/* The swap pairs with the store in lock_release. */
static bool take_from(Handle *handle, u64 owner) {
    return SWAP_IF(handle->ring->control->lock_owner, owner, handle->number);
}

Status lock_acquire(Handle *handle, const Effort *effort) {
    Ring *ring = handle->ring;
    Control *control = ring->control;
    for (int spin = 0; spin < SPINS; spin++) {
        if (!LOAD(control->lock_owner, relaxed) && take_from(handle, 0)) return OK;
        relax();
    }
    if (!effort->may_take_long) return AGAIN;

    count(handle, LOCK_WAITS, 1);
    for (int naps = 0; naps < NAPS; naps++) {
        /* A flag, where a count of waiters would be wrong for ever after one was killed. Both accesses are
         * sequentially consistent, as in lock_release: we see the lock free, or the releaser sees the flag. */
        atomic_store(&control->lock_wanted, 1);
        u64 owner = atomic_load(&control->lock_owner);
        if (owner && is_alive(ring, owner)) {
            semaphore_wait(ring->semaphore, NAP_MICROSECONDS);
        } else if (take_from(handle, owner)) {
            if (owner) {
                FAULT_POINT("takeover");
                count(handle, TAKEOVERS, 1);
                control->rebuilds++;
                dirty_mark(ring, 0, ring->capacity);
                edits_end(ring);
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
        semaphore_post(handle->ring->semaphore);
}

Status lock_pause(Handle *handle, const Effort *effort) {
    bool is_wanted = LOAD(handle->ring->control->lock_wanted, relaxed); /* only a matter of fairness */
    lock_release(handle);
    if (is_wanted && effort->may_take_long) sleep_for(MICROSECONDS_TO_WAKE);
    return AGAIN;
}
