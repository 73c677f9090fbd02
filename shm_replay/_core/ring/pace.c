#include "ring/pace.h"

/* All relaxed: these numbers guard no data, and a stale one only delays a call or lets one more through. */

u64 seats_total(const Ring *ring, int counter) {
    u64 total = 0;
    for (u32 index = 0, used = seats_used(ring); index < used; index++)
        total += LOAD(ring->seats[index].counts[counter], relaxed);
    return total;
}

static double lead(const Ring *ring, u64 added) {
    return ((double)added - (double)ring->min_size) * ring->samples_per_insert -
           (double)(seats_total(ring, SAMPLED) + seats_total(ring, TAKEN_STEPS)) -
           (double)LOAD(ring->control->forgiven, relaxed);
}

Status pace_writer(const Ring *ring, u64 steps) {
    if ((double)steps * ring->samples_per_insert > ring->tolerance) return TOO_LARGE;
    u64 after = seats_total(ring, ADDED) + steps;
    return !steps || lead(ring, after) <= ring->tolerance || after <= LOAD(ring->control->asked_for, relaxed)
               ? OK
               : TOO_EARLY;
}

Status pace_reader(const Ring *ring, u64 rows) {
    if ((double)rows > ring->tolerance) return TOO_LARGE;
    return lead(ring, seats_total(ring, ADDED)) - (double)rows >= -ring->tolerance ? OK : TOO_EARLY;
}

void pace_ask_for_more(Ring *ring, u64 added) {
    STORE(ring->control->asked_for, added + (u64)(ring->tolerance / ring->samples_per_insert) + 1, relaxed);
}

void pace_forgive(Ring *ring) {
    u64 added = seats_total(ring, ADDED);
    double now = lead(ring, added), lowest = -ring->tolerance;
    if (added < ring->min_size) lowest -= (double)(ring->min_size - added) * ring->samples_per_insert;
    double excess = now - MAX(MIN(now, ring->tolerance), lowest);
    STORE(ring->control->forgiven, (int64_t)MAX(MIN(excess, 0x1p62), -0x1p62), relaxed);
}
