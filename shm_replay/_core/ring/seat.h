/* A seat: the place of one writer or reader in a buffer. */
#pragma once

#include "ring/base.h"

enum { SEAT_BITS = 10, MAX_SEATS = 1 << SEAT_BITS };

#define COUNTERS(X)             \
    X(ADDED, "added")           \
    X(CUTS, "cuts")             \
    X(SAMPLED, "sampled")       \
    X(BATCHES, "batches")       \
    X(UPDATED, "updated")       \
    X(DROPPED, "dropped")       \
    X(LOCK_WAITS, "lock_waits") \
    X(TAKEOVERS, "takeovers")   \
    X(TAKEN_STEPS, "taken")     \
    X(MISSED, "missed")         \
    X(DECLINED, "declined")     \
    X(COLLIDED, "collided")
enum { COUNTERS(AS_ENUMERATOR) COUNTER_COUNT };
enum { WRITING = 1, READING };

/* What a seat shows to watchers. Every access is relaxed and pairs with nothing, as no data depends on them.
 * Times are milliseconds on the monotonic clock. */
#define GAUGES(X)                                                                                                      \
    X(WAITS_FOR, "waits_for")         /* a Status, or 0 */                                                             \
    X(WAITING_SINCE, "waiting_since") /* 0 unless a call is waiting */                                                 \
    X(FETCHED, "fetched")             /* of weights: the version last copied out */                                    \
    X(AGES, "ages")                   /* the sum of the ages of AGED rows that were drawn or taken; both carry over */ \
    X(AGED, "aged")                                                                                                    \
    X(DEAD_PID, "dead_pid") /* the last holder that died in this seat, and when that was noticed */                    \
    X(DEAD_ROLE, "dead_role")                                                                                          \
    X(DIED_AT, "died_at")
enum { GAUGES(AS_ENUMERATOR) GAUGE_COUNT };

/* What one open handle shares. Only its holder writes it; `steps` and `counts` carry over to the next one. */
typedef struct {
    alignas(128) Word number; /* 0 if free, else serial << SEAT_BITS | index */
    _Atomic u32 pid, role;
    Word working;                  /* 1 + the slot last touched, for as long as a write may be unfinished */
    Word steps;                    /* steps stored less steps evicted, modulo 2^64 */
    Word tickets_from, tickets_to; /* see tickets.h. The second stays when the call is over. */
    Word oldest_open;              /* 0, or at most the id of each row whose link is open under this seat */
    _Atomic u32 takes;             /* whether it has ever looked for rows to take */
    _Atomic u32 holder;            /* see marks.h */
    Word chunks_from, chunks_held; /* see write/budget.h */
    Word counts[COUNTER_COUNT];
    Word gauges[GAUGE_COUNT];
    _Atomic u32 in_call; /* see call_begin */
} Seat;
