#include "ring/pace.h"

#include "write/room.h"

static double lead(const Ring *ring, u64 added) {
    return ((double)added - (double)ring->min_size) * ring->samples_per_insert -
           (double)(int64_t)LOAD(ring->control->paced_used, relaxed);
}

Status pace_writer(const Ring *ring, u64 steps) {
    if ((double)steps * ring->samples_per_insert > ring->tolerance) return TOO_LARGE;
    u64 after = pace_added(ring) + steps;
    return !steps || lead(ring, after) <= ring->tolerance || after <= LOAD(ring->control->asked_for, relaxed)
               ? OK
               : TOO_EARLY;
}

/* Whether the next take may well be one that this process only comes to after its draw. */
static bool may_be_the_taker(const Handle *handle) {
    u32 pid = LOAD(handle->seat->pid, relaxed);
    bool has_other_taker = false;
    for (Seat *seat = handle->ring->seats, *end = seat + seats_used(handle->ring); seat < end; seat++) {
        if (!LOAD(seat->takes, relaxed)) continue;
        if (LOAD(seat->pid, relaxed) == pid) return true;
        has_other_taker = true;
    }
    return !has_other_taker;
}

Status pace_reader(const Handle *handle, u64 rows) {
    const Ring *ring = handle->ring;
    if ((double)rows > ring->tolerance) return TOO_LARGE;
    if (lead(ring, pace_added(ring)) - (double)rows >= -ring->tolerance) return OK;
    /* The writers that it would wait for are waiting for a take. */
    return is_writer_held(ring) && may_be_the_taker(handle) ? OK : TOO_EARLY;
}

static u64 rounded_down(double amount) { return amount > 0 ? (u64)MIN(amount, 0x1p62) : 0; }

Lack writer_lack(const Ring *ring, u64 steps) {
    return (Lack){USES, rounded_down(lead(ring, pace_added(ring) + steps) - ring->tolerance)};
}

Lack reader_lack(const Ring *ring, u64 rows) {
    double short_by = (double)rows - ring->tolerance - lead(ring, pace_added(ring));
    return (Lack){ARRIVALS, rounded_down(short_by / ring->samples_per_insert)};
}

/* It rings only for news, or a held writer and a starved learner would keep each other awake. */
void pace_ask_for_more(Ring *ring, u64 added) {
    u64 limit = added + (u64)(ring->tolerance / ring->samples_per_insert) + 1;
    if (atomic_exchange(&ring->control->asked_for, limit) != limit) bell_ring(&ring->control->bells[USES]);
}

void pace_resume(const Handle *handle) {
    Ring *ring = handle->ring;
    Word *counts = handle->seat->counts;
    u64 added = LOAD(counts[ADDED], relaxed);
    pace_count_added(ring, added);
    pace_count_used(ring, LOAD(counts[SAMPLED], relaxed) + LOAD(counts[TAKEN_STEPS], relaxed));
    double now = lead(ring, added), lowest = -ring->tolerance;
    if (added < ring->min_size) lowest -= (double)(ring->min_size - added) * ring->samples_per_insert;
    double excess = now - MAX(MIN(now, ring->tolerance), lowest);
    pace_count_used(ring, (u64)(int64_t)MAX(MIN(excess, 0x1p62), -0x1p62));
}
