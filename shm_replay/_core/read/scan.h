/* Finding rows for a debugging reader, a bounded number at a time. Read-only. */
#pragma once

#include "read/filter.h"

/* Replaces each ticket with the id in its slot: negated for a tail or a removed row, and 0 if the slot is empty or
 * busy. */
void scan_slots(const Ring *ring, int64_t *tickets, size_t count);
/* Puts the steps in the slots of `count` tickets from `first` on at the end of `count` ids, or those of them that pass
 * a filter. Returns how many. */
size_t scan_steps(const Ring *ring, const Filter *filter, u64 first, size_t count, int64_t *ids);
/* Steps that a consumer has yet to take, or to acknowledge. */
typedef struct {
    u64 untaken, held;
    u64 first; /* the first ticket that has one, or `end` */
} Backlog;
Backlog scan_backlog(const Ring *ring, int consumer, u64 first, u64 end);
/* Up to `room` steps that follow or precede the step `id` in its episode, nearest first. Returns how many. */
size_t scan_links(const Ring *ring, u64 id, bool forwards, u64 *ids, size_t room);
