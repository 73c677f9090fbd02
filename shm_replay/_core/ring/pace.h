/* The rate limit. The lead is how many samples the learners are owed: steps added beyond min_size, times
 * samples_per_insert, less rows sampled or taken. A call waits if it would take the lead beyond the tolerance.
 *
 * No call may be larger than the tolerance, so whenever one side has to wait, the other need not. The counts are
 * sums over the seats, read without a lock, so calls that run at once can each pass on the same room. */
#pragma once

#include "ring/handle.h"

static inline bool is_paced(const Ring *ring) { return ring->samples_per_insert > 0; }

/* OK, TOO_EARLY or TOO_LARGE. */
Status pace_writer(const Ring *ring, u64 steps);
Status pace_reader(const Ring *ring, u64 rows);
/* For a learner that found nothing to draw after `added` steps: lets some more in, whatever the lead. Without
 * this, writers could be held back in the middle of the very episodes that the learner waits for. */
void pace_ask_for_more(Ring *ring, u64 added);
/* Brings the lead within the tolerance, as after loading counts that grew under another limit or none. */
void pace_forgive(Ring *ring);
u64 seats_total(const Ring *ring, int counter);
