#include "read/scan.h"

#include <stdlib.h>

#include "ring/marks.h"

static inline int64_t id_in(const Ring *ring, Row *row) {
    u64 id = LOAD(row->stamp, acquire); /* pairs with slot_publish */
    if (is_removed(id)) return -(int64_t)last_id_in(id);
    bool steps = is_step(ring, row);
    if (!is_id(id) || !still_holds(row, id)) return 0;
    return steps ? (int64_t)id : -(int64_t)id;
}

/* Both scans go last first: whoever finds a row then also finds the earlier rows of its stream. */

void scan_slots(const Ring *ring, int64_t *tickets, size_t count) {
    for (size_t at = count; at--;) {
        if (at >= 16) __builtin_prefetch(row_of(ring, (u64)tickets[at - 16]));
        Row *row = row_of(ring, (u64)tickets[at]);
        int64_t id = id_in(ring, row);
        tickets[at] = row_of(ring, (u64)llabs(id)) == row ? id : 0; /* else the stamp is damaged */
    }
}

size_t scan_steps(const Ring *ring, const Filter *filter, u64 first, size_t count, int64_t *ids) {
    size_t start = count;
    u64 slot = slot_of(ring, first + count);
    for (u64 ticket = first + count; ticket-- != first;) {
        slot = (slot ? slot : ring->capacity) - 1;
        if (slot >= 16) __builtin_prefetch(row_at(ring, slot - 16));
        Row *row = row_at(ring, slot);
        int64_t id = id_in(ring, row);
        if (id <= 0 || ((u64)id != ticket && slot_of(ring, (u64)id) != slot)) continue;
        if (!filter || (filter_passes(filter, row, (u64)id) && still_holds(row, (u64)id))) ids[--start] = id;
    }
    return count - start;
}

/* Under back-pressure for episodes, an episode that is passed over has only its first step marked. */
static bool is_behind_a_mark(const Ring *ring, Row *row, int consumer) {
    if (ring->back_pressure != FOR_EPISODES) return false;
    u64 first = LOAD(links_of(row)->episode, relaxed); /* only for a count */
    return !holds(row_of(ring, first), first) || is_done_by(ring, row_of(ring, first), consumer);
}

Backlog scan_backlog(const Ring *ring, int consumer, u64 first, u64 end) {
    Backlog backlog = {.first = end};
    for (u64 ticket = first; ticket < end; ticket++) {
        __builtin_prefetch(row_of(ring, ticket + 16));
        Row *row = row_of(ring, ticket);
        if (id_in(ring, row) <= 0 || is_done_by(ring, row, consumer) || is_behind_a_mark(ring, row, consumer)) continue;
        ++*(is_claimed_by(ring, row, consumer) ? &backlog.held : &backlog.untaken);
        backlog.first = MIN(backlog.first, ticket);
    }
    return backlog;
}

static bool read_step(const Ring *ring, u64 id, LinkValues *links) {
    if (!read_links(row_of(ring, id), id, links) || links->step & TAIL) return false;
    links->next = links->next & LAST ? 0 : successor_in(links->next);
    return true;
}

/* Ids grow along a stream. Insisting on that keeps damaged links from leading round in a circle. */
size_t scan_links(const Ring *ring, u64 id, bool forwards, u64 *ids, size_t room) {
    LinkValues hop, other;
    size_t count = 0;
    if (!ring->episodic || !read_step(ring, id, &hop)) return 0;
    for (; count < room; hop = other) {
        u64 to = forwards ? hop.next : hop.previous;
        if ((forwards ? to <= id : to >= id) || !read_step(ring, to, &other) || other.episode != hop.episode) break;
        ids[count++] = id = to;
    }
    return count;
}
