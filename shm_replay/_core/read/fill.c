#include "read/fill.h"

#include "read/bulk.h"
#include "ring/random.h"

enum { PLAIN_GROUP_BYTES = 16384, WALKED_GROUP_WORK = 1024 };

static size_t group_within(size_t room, size_t each) { return MIN(MAX(room / each, 1), (size_t)GROUP); }

bool filling_open(Filling *filling, const Plan *plan, char **arrays, u64 *ids, size_t size) {
    memset(filling, 0, offsetof(Filling, walker));
    walker_open(&filling->walker, plan->ring);
    filling->gather = (Gather){.plan = plan, .arrays = arrays, .size = size, .upcoming = row_at(plan->ring, 0)};
    filling->gather.in_bulk = size * plan->row_bytes >= LEAST_BULK_BATCH;
    filling->ids = ids;
    const Window *window = &plan->window;
    u64 work = window->before + window->after + window->frames + plan->row_bytes / BYTES_A_UNIT;
    filling->group = plan->is_plain   ? group_within(PLAIN_GROUP_BYTES, plan->ring->row_size)
                     : window->to_end ? 1 /* until it is known how long episodes are */
                                      : group_within(WALKED_GROUP_WORK, work);
    return !plan->largest_packed || (filling->gather.scratch = malloc(plan->largest_packed));
}

void filling_close(Filling *filling) {
    walker_close(&filling->walker);
    if (filling->memos) free(filling->memos);
    if (filling->gather.scratch) free(filling->gather.scratch);
}

static u32 fill_plain(Filling *filling, Row *const *rows, const u64 *ids, size_t count) {
    u32 kept = 0;
    u64 each = 1 + filling->gather.plan->row_bytes / BYTES_A_UNIT;
    for (size_t at = 0; at < count; at++) { /* again only for those after a row that went */
        if (!still_holds(rows[at], ids[at])) continue;
        gather_plain(&filling->gather, rows + at, count - at, filling->filled);
        filling->copying += (count - at) * each;
        FAULT_POINT("gather");
        for (; at < count && still_holds(rows[at], ids[at]); at++) {
            filling->ids[filling->filled++] = ids[at];
            kept |= 1u << at;
        }
    }
    filling->useful += (u64)__builtin_popcount(kept) * each;
    filling->losses = kept ? 0 : filling->losses + count;
    return kept;
}

static bool give_memos(Filling *filling, Place *places, size_t count) {
    size_t stops = 0;
    for (size_t at = 0; at < count; at++) stops += places[at].walk->count;
    if (stops > filling->memo_room) {
        free(filling->memos);
        filling->memos = malloc((filling->memo_room = 2 * stops) * sizeof(Memo));
    }
    if (!filling->memos) return false;
    Memo *next = memset(filling->memos, 0, stops * sizeof(Memo));
    for (size_t at = 0; at < count; next += places[at++].walk->count) places[at].memos = next;
    return true;
}

/* Gives the complete ones of these walks the batch's next places. Returns how many, or 0 if memory ran out. */
static size_t place_windows(Filling *filling, Walk *walk, const Walk *end, Place *places) {
    const Plan *plan = filling->gather.plan;
    size_t count = 0, steps = filling->steps;
    for (; walk < end; walk++) {
        if (walk->verdict != COMPLETE) continue;
        places[count] = (Place){walk, filling->filled + count, steps, NULL};
        count++;
        if (plan->is_ragged) steps += rest_of(plan->ring, walk);
    }
    if (steps > filling->steps_room) {
        /* The rows to come are taken to be somewhat longer than those so far. Room that is not used costs nothing. */
        size_t rows = filling->filled + count, to_come = steps / rows * (filling->gather.size - rows);
        to_come = MIN(to_come + to_come / 4, 8 * steps);
        if (!filling->grow(filling, steps, steps + to_come)) return filling->walker.has_failed = true, 0;
        filling->gather.in_bulk = filling->steps_room * plan->step_bytes >= LEAST_BULK_BATCH;
    }
    filling->copying += (count * plan->row_bytes + (steps - filling->steps) * plan->step_bytes) / BYTES_A_UNIT;
    if (count && (plan->largest_packed || plan->has_annotations) && !give_memos(filling, places, count))
        return filling->walker.has_failed = true, 0;
    return count;
}

static bool verify(Walk *walk) {
    if (walk->verdict == COMPLETE && !walk_still_holds(walk)) walk->verdict = LOST;
    return walk->verdict == COMPLETE;
}

u32 fill(Filling *filling, Row *const *rows, const u64 *ids, size_t count) {
    const Plan *plan = filling->gather.plan;
    if (plan->is_plain) return fill_plain(filling, rows, ids, count);
    Walk *walks = filling->walker.walks, *next = walks;
    walk_together(&filling->walker, &plan->window, rows, ids, count);
    u32 kept = 0;
    u64 work = 0;
    Place places[GROUP];
    for (size_t placed; (placed = place_windows(filling, next, walks + count, places));) {
        gather_windows(&filling->gather, places, placed);
        FAULT_POINT("gather");
        size_t at = 0;
        for (; at < placed && verify(places[at].walk); at++) {
            const Walk *walk = places[at].walk;
            size_t steps = plan->is_ragged ? rest_of(plan->ring, walk) : 0;
            filling->ids[filling->filled++] = walk->anchor_id;
            filling->steps += steps;
            work += walk->count + (plan->row_bytes + steps * plan->step_bytes) / BYTES_A_UNIT;
            kept |= 1u << (walk - walks);
        }
        filling->losses = (at ? 0 : filling->losses) + (at < placed);
        if (at == placed) break;
        /* Those after a window that went are copied again, one place earlier. */
        for (next = places[at].walk; at < placed; at++) verify(places[at].walk);
    }
    filling->useful += work;
    if (kept && plan->window.to_end) filling->group = group_within(WALKED_GROUP_WORK, work / __builtin_popcount(kept));
    return kept;
}

Status fill_given(Filling *filling, const u64 *ids, size_t count, size_t *done, Effort *effort) {
    const Ring *ring = filling->gather.plan->ring;
    while (*done < count) {
        Row *rows[GROUP];
        u64 stored[GROUP], work = work_of(filling);
        size_t found = 0, end = MIN(*done + filling->group, count);
        for (size_t at = *done; at < end; at++) {
            if (at + filling->group < count) prefetch_row(ring, row_of(ring, ids[at + filling->group]));
            rows[found] = row_of(ring, stored[found] = ids[at]);
            found += holds(rows[found], ids[at]);
        }
        if (end < count) filling->gather.upcoming = row_of(ring, ids[end]);
        fill(filling, rows, stored, found);
        if (has_filling_failed(filling)) return NO_MEMORY;
        *done = end;
        if (end < count && is_spent(effort, 1 + work_of(filling) - work)) return AGAIN;
    }
    return OK;
}

/* The count is rounded at random, and then every set of so many rows is as likely as any other. */
static void choose_share(bool *chosen, size_t rows, double share, u64 random) {
    size_t wanted = (size_t)(share * (double)rows + (double)(random_bits(&random) >> 11) * 0x1p-53);
    for (size_t at = 0; at < rows; at++) wanted -= chosen[at] = random_below(&random, rows - at) < wanted;
}

void filling_finish(Filling *filling) {
    const Gather *gather = &filling->gather;
    for (int index = 0; gather->plan->goal && index < gather->plan->output_count; index++)
        if (gather->plan->outputs[index].what == IS_CHOSEN)
            choose_share((bool *)gather->arrays[index], filling->filled, gather->plan->share, ~gather->seed);
}
