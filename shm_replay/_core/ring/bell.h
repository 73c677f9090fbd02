/* Waking those who wait. A bell counts something, but only while somebody listens. A waiter listens, tries its call
 * again, says how much it lacks, and sleeps. Whoever brings the count that far rings, which never blocks.
 *
 * A ring can be lost: the ringer may be killed, and the look at `wake_at` has no fence, which every add would pay for.
 * So a sleep is only a nap, and a waiter's first are short. */
#pragma once

#include "ring/base.h"

typedef enum {
    ARRIVALS, /* at least the windows completed: one for a step, and for an ending all its episode's steps again */
    ENDINGS,  /* episodes ended */
    USES,     /* rows drawn under a rate limit, or taken */
    BELL_COUNT,
} Counted;

/* Every other access is sequentially consistent. */
typedef struct {
    alignas(128) Word wake_at; /* the least count that a waiter wants to hear of, or 0 */
    Word count;
    _Atomic u32 rings; /* what sleepers sleep on */
} Bell;

/* No try can succeed until there is this much more, unless the bell is rung outright. Too little does no harm. */
typedef struct {
    Counted counted;
    u64 amount;
} Lack;

/* A bell, as it was before a try. */
typedef struct {
    u32 rings;
    u64 count;
} Heard;

Heard bell_listen(Bell *bell);
/* Whether it was rung, or has counted `amount` more, since it was heard. A signal ends the sleep too. */
bool bell_sleep(Bell *bell, Heard heard, u64 amount, long microseconds);
void bell_wake_all(Bell *bell);

static inline bool has_listener(Bell *bell) { return LOAD(bell->wake_at, relaxed); }

/* For a change that cannot be counted. Both come after the change. */
static inline void bell_ring(Bell *bell) {
    if (has_listener(bell)) bell_wake_all(bell);
}

/* Pairs with bell_sleep: we see what the waiter wants, or it sees our count. */
static inline void bell_count(Bell *bell, u64 amount) {
    if (has_listener(bell) && amount && atomic_fetch_add(&bell->count, amount) + amount >= atomic_load(&bell->wake_at))
        bell_wake_all(bell);
}
