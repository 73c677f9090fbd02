#include "read/fill.h"

#include "ring/bulk.h"
#include "ring/random.h"

enum {
    GROUP_STOPS = 2048,
    CACHED_BYTES = 128 << 10, /* a group's rows stay in the cache from their walk to their check, ... */
    LARGE_ROW = 2048,         /* ... unless they are so large that their headers do not matter, */
    SHARED_BYTES = 16 << 20,  /* and then a group is enough for threads to share */
    LEAST_TASK_BYTES = 32 << 10,
    UNPACKING_COSTS = 4, /* times as much as copying */
};

static size_t group_within(size_t room, size_t each) { return MIN(MAX(room / MAX(each, 1), 1), (size_t)GROUP); }

/* It does not depend on the threads, so neither do the draws. A fast writer must not lap much of the ring meanwhile. */
static size_t group_for(const Plan *plan, u64 stops, size_t bytes) {
    size_t cached = group_within(CACHED_BYTES, bytes + stops * sizeof(Row) * 2);
    if (bytes < LARGE_ROW * stops && !plan->largest_packed) return cached;
    return MAX(cached, MIN(group_within(SHARED_BYTES, bytes),
                           group_within(MIN(plan->ring->capacity / 16, GROUP_STOPS), stops)));
}

bool filling_open(Filling *filling, const Plan *plan, Workshop *workshop, char **arrays, u64 *ids, size_t size) {
    memset(filling, 0, offsetof(Filling, walker));
    workshop->outlines.plan = plan;
    walker_open(&filling->walker, plan->ring, &workshop->outlines);
    filling->gather = (Gather){.plan = plan,
                               .arrays = arrays,
                               .size = size,
                               .outlines = &workshop->outlines,
                               .upcoming = row_at(plan->ring, 0)};
    filling->gather.in_bulk = size * plan->row_bytes >= LEAST_BULK_BATCH;
    filling->crew = &workshop->crew;
    filling->asker = &workshop->asker;
    filling->ids = ids;
    const Window *window = &plan->window;
    filling->group = plan->has_varying || (window->to_end && !window->is_outlined)
                         ? 1 /* until it is known how long episodes and values are */
                         : group_for(plan, window->before + window->after + window->frames - 1, plan->row_bytes);
    return !plan->scratch_size ||
           (filling->gather.scratch = malloc(plan->scratch_size * (size_t)MAX(workshop->crew.size, 1)));
}

void filling_close(Filling *filling) {
    walker_close(&filling->walker);
    if (filling->memos) free(filling->memos);
    if (filling->gather.scratch) free(filling->gather.scratch);
}

/* A group's gather, of plain rows or of placed windows. */
typedef struct {
    const Gather *gather;
    Row *const *rows;
    const Place *places;
    size_t first, count, each; /* the last is how many make a task */
} Sharing;

static void gather_share(void *context, size_t task, int thread) {
    const Sharing *sharing = context;
    size_t from = task * sharing->each, count = MIN(sharing->each, sharing->count - from);
    Gather own = *sharing->gather;
    if (own.scratch) own.scratch += (size_t)thread * own.plan->scratch_size;
    if (sharing->rows)
        gather_plain(&own, sharing->rows + from, count, sharing->first + from);
    else
        gather_windows(&own, sharing->places + from, count);
}

static inline void gather_group(Filling *filling, Sharing sharing, size_t bytes) {
    if (filling->gather.plan->largest_packed) bytes *= UNPACKING_COSTS;
    sharing.gather = &filling->gather;
    sharing.each = sharing.count;
    if (filling->crew->size < 2 || sharing.count < 2 || bytes < 4 * LEAST_TASK_BYTES)
        return gather_share(&sharing, 0, 0);
    sharing.each = MAX(sharing.count * LEAST_TASK_BYTES / bytes, 1);
    crew_run(filling->crew, gather_share, &sharing, (u32)((sharing.count + sharing.each - 1) / sharing.each));
}

static u32 fill_plain(Filling *filling, Row *const *rows, const u64 *ids, size_t count) {
    u32 kept = 0;
    u64 each = 1 + filling->gather.plan->row_bytes / BYTES_A_UNIT;
    for (size_t at = 0; at < count; at++) { /* again only for those after a row that went */
        if (!still_holds(rows[at], ids[at])) continue;
        gather_group(filling, (Sharing){.rows = rows + at, .first = filling->filled, .count = count - at},
                     (count - at) * filling->gather.plan->row_bytes);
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

/* They lie apart from the rows, so the walk has not brought them in. */
static ALWAYS_INLINE void prefetch_annotations(const Ring *ring, const u64 *ids, size_t count) {
    for (const u64 *id = ids; id < ids + count; id++)
        prefetch_bytes(ring->annotation_records + slot_of(ring, *id) * ring->annotation_size,
                       MIN(ring->annotation_size, (size_t)128));
}

/* The walks went to their episode's end, and for EPISODE_GOAL its start is stored. */
static void find_goals(Filling *filling, const Place *places, size_t count) {
    const Plan *plan = filling->gather.plan;
    Walk *walks[GROUP];
    u64 steps[GROUP];
    for (size_t at = 0; at < count; at++) {
        const Walk *walk = walks[at] = places[at].walk;
        u64 anchor = step_index(&walk->stops[walk->anchor]), last = anchor + rest_of(plan->ring, walk) - 1;
        u64 first = plan->goal == FINAL_GOAL ? last : plan->goal == FUTURE_GOAL ? anchor : 0;
        steps[at] = first + random_below(&(u64){filling->seed + places[at].row * RANDOM_STEP}, last - first + 1);
    }
    walk_to_steps(&filling->walker, walks, steps, count);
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
    if (plan->goal) find_goals(filling, places, count);
    if (count && (plan->largest_packed || plan->has_annotations) && !give_memos(filling, places, count))
        return filling->walker.has_failed = true, 0;
    return count;
}

static bool passes(const Filter *filter, const Walk *walk) {
    return filter_passes(filter, walk->stops[walk->anchor].row, walk->anchor_id);
}

/* A batch must show the values that passed, so those may not be rewritten between the test and the check. */
static void test_again(const Filter *filter, Walk *walks, size_t count) {
    for (Walk *walk = walks; walk < walks + count; walk++) {
        if (walk->verdict != COMPLETE) continue;
        walk->version = filter_version(filter, walk->anchor_id);
        if (!passes(filter, walk)) walk->verdict = LOST;
    }
}

static bool is_unchanged(const Filter *filter, const Walk *walk) {
    FENCE(acquire); /* pairs with the fence in write_value, as in annotation_read_once */
    return filter_version(filter, walk->anchor_id) == walk->version && (!filter->tests_cuts || passes(filter, walk));
}

/* `changing` is the filter, if its verdicts can change. */
static inline bool verify(const Filter *changing, Walk *walk) {
    if (walk->verdict == COMPLETE && ((changing && !is_unchanged(changing, walk)) || !walk_still_holds(walk)))
        walk->verdict = LOST;
    return walk->verdict == COMPLETE;
}

/* For a window that has just been verified, so that no length that it trusts is torn. Adds its bytes to `*bytes`. */
static bool unfold(Filling *filling, const Place *place, const Place *end, u64 *bytes) {
    if (place + 1 < end) prefetch_values(&filling->gather, place + 1);
    u64 copied = 0;
    bool is_copied = unfold_window(&filling->gather, &filling->heaps, place, &copied);
    FAULT_POINT("unfold");
    bool keeps = is_copied && walk_still_holds(place->walk);
    heaps_settle(filling->gather.plan, &filling->heaps, keeps);
    filling->copying += copied / BYTES_A_UNIT;
    *bytes += keeps ? copied : 0;
    if (!keeps) place->walk->verdict = LOST;
    return keeps;
}

u32 fill(Filling *filling, Row *const *rows, const u64 *ids, size_t count) {
    const Plan *plan = filling->gather.plan;
    if (plan->is_plain) return fill_plain(filling, rows, ids, count);
    Walk *walks = filling->walker.walks, *next = walks;
    if (plan->has_annotations) prefetch_annotations(plan->ring, ids, count);
    walk_together(&filling->walker, &plan->window, rows, ids, count);
    const Filter *changing = filling->filter && can_change(filling->filter) ? filling->filter : NULL;
    if (changing) test_again(changing, walks, count);
    u32 kept = 0;
    u64 stops = 0, bytes = 0, copied = filling->copying;
    Place places[GROUP];
    for (size_t placed; (placed = place_windows(filling, next, walks + count, places));) {
        if (plan->reads_values_file) ask_for_windows(filling->asker, plan, places, placed);
        gather_group(filling, (Sharing){.places = places, .count = placed}, (filling->copying - copied) * BYTES_A_UNIT);
        copied = filling->copying;
        FAULT_POINT("gather");
        size_t at = 0;
        for (; at < placed && verify(changing, places[at].walk); at++) {
            if (plan->has_varying && !unfold(filling, places + at, places + placed, &bytes)) break;
            const Walk *walk = places[at].walk;
            size_t steps = plan->is_ragged ? rest_of(plan->ring, walk) : 0;
            filling->ids[filling->filled++] = walk->anchor_id;
            filling->steps += steps;
            stops += walk->count, bytes += plan->row_bytes + steps * plan->step_bytes;
            kept |= 1u << (walk - walks);
        }
        filling->losses = (at ? 0 : filling->losses) + (at < placed);
        if (at == placed || filling->heaps.has_failed) break;
        copied = filling->copying;
        /* Those after a window that went are copied again, one place earlier. */
        for (next = places[at].walk; at < placed; at++) verify(changing, places[at].walk);
    }
    filling->useful += stops + bytes / BYTES_A_UNIT;
    u64 windows = (u64)__builtin_popcount(kept);
    if (kept && (plan->has_varying || (plan->window.to_end && !plan->window.is_outlined)))
        filling->group = group_for(plan, stops / windows, bytes / windows);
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
            found += holds(rows[found], ids[at]) &&
                     (!filling->filter || filter_passes(filling->filter, rows[found], ids[at]));
        }
        if (end < count) filling->gather.upcoming = row_of(ring, ids[end]);
        fill(filling, rows, stored, found);
        if (has_filling_failed(filling)) return NO_MEMORY;
        *done = end;
        if (end < count && is_spent(effort, 1 + work_of(filling) - work + outlining_of(filling))) return AGAIN;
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
            choose_share((bool *)gather->arrays[index], filling->filled, gather->plan->share, ~filling->seed);
}
