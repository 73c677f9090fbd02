#include "read/draw.h"

#include <stdlib.h>

#include "index/index.h"
#include "index/lock.h"
#include "ring/pace.h"
#include "ring/random.h"
#include "ring/slot.h"

enum {
    PLAIN_ROUNDS = 4,   /* after these, a prioritized draw masks what it rejects */
    MOST_MASKS = 512,   /* bounds the time under the lock */
    ROUNDS_A_CALL = 64, /* bounds the time between looks at signals */
    LEAST_PICK_ROOM = 1024,
    GROUP = 32,
    AHEAD = 8,
};

static const Window WHOLE_EPISODE = {.after = 1, .frames = 1, .stride = UINT64_MAX, .to_end = true};

bool draw_open(Draw *draw, const Plan *plan, char **arrays, u64 *ids, float *weights, size_t size) {
    bool opened = gather_open(&draw->gather, plan, arrays, size);
    draw->ids = ids;
    draw->weights = weights;
    draw->filled = draw->rounds = draw->rejected = draw->pick_count = 0;
    draw->has_newest = false;
    draw->least = INFINITY;
    draw->pick_room = MAX(size, (size_t)LEAST_PICK_ROOM);
    draw->picks = malloc(draw->pick_room * sizeof(Pick));
    draw->chosen = (IdSet){0};
    return opened && draw->picks;
}

void draw_close(Draw *draw) {
    gather_close(&draw->gather);
    free(draw->picks);
    idset_clear(&draw->chosen);
}

static size_t rows_missing(const Draw *draw) { return draw->gather.size - draw->has_newest - draw->filled; }

/* The id in a pick's slot, or 0 if that is not the row whose mass was drawn. */
static inline u64 id_of(const Ring *ring, Pick pick) {
    if (pick.slot >= ring->capacity || !(pick.mass > 0)) return 0;
    u64 id = LOAD(row_at(ring, pick.slot)->stamp, acquire); /* pairs with slot_publish */
    return is_id(id) && (!pick.tag || pick.tag == tag_of(ring, id)) ? id : 0;
}

/* Walks the episode that starts at `id`, and counts its first steps whose windows are complete. To reject one
 * of the others later would reject its episode too, which would then be drawn too seldom. */
static size_t steps_to_choose_from(Draw *draw, u64 id) {
    Walk *walk = &draw->gather.walk;
    const Window *window = &draw->gather.plan->window;
    if (!walk_window(walk, &WHOLE_EPISODE, id)) return 0;
    size_t steps = walk->count - walk->ring->has_next;
    bool runs_out = window->needs_following && !(walk->stops[steps - 1].step & TERMINAL);
    return runs_out ? steps - MIN(steps, window->after) : steps;
}

static bool can_draw(const Reader *reader, Draw *draw, u64 id) {
    if (reader->episode_first) return steps_to_choose_from(draw, id);
    return !idset_has(&draw->chosen, id) && walk_window(&draw->gather.walk, &draw->gather.plan->window, id);
}

static float mass_of(const Reader *reader, u64 id) {
    const Ring *ring = reader->handle.ring;
    float priority;
    if (reader->tree < 0) return 1;
    return index_read(ring, reader->tree, id, &priority) ? tree_mass(&ring->trees[reader->tree], priority) : 0;
}

/* Later rounds pick more than is missing, as some rows were rejected and more will be. */
static size_t picks_wanted(const Draw *draw) {
    return MIN(rows_missing(draw) << MIN(2 * draw->rounds, 10), draw->pick_room);
}

static Status pick_uniformly(Reader *reader, Draw *draw, u64 head, u64 span) {
    const Ring *ring = reader->handle.ring;
    if (!span) return NO_WINDOW;
    u64 oldest = slot_of(ring, head - span), random = reader->random, capacity = ring->capacity;
    draw->pick_count = picks_wanted(draw);
    for (Pick *pick = draw->picks, *end = pick + draw->pick_count; pick < end; pick++) {
        u64 slot = oldest + random_below(&random, span);
        *pick = (Pick){.slot = (u32)(slot < capacity ? slot : slot - capacity), .mass = 1};
    }
    reader->random = random;
    return OK;
}

static void set_mass(Tree *tree, u32 slot, float mass) {
    tree_leaf(tree, slot)->mass[slot % FAN] = mass;
    tree_refresh(tree, &slot, 1);
}

/* For when rows that cannot be drawn hold most of the mass: hides each from the tree once it is rejected. */
static Status pick_and_mask(Reader *reader, Draw *draw, Tree *tree) {
    Pick masked[MOST_MASKS], pick;
    size_t masks = 0;
    bool has_mass = true;
    for (draw->pick_count = 0; draw->pick_count < rows_missing(draw) && masks < MOST_MASKS && has_mass;) {
        tree_draw(tree, &reader->random, &pick, 1);
        u64 id = id_of(reader->handle.ring, pick);
        if (id && can_draw(reader, draw, id)) {
            draw->picks[draw->pick_count++] = pick;
            continue;
        }
        masked[masks++] = pick;
        set_mass(tree, pick.slot, 0);
        FAULT_POINT("mask");
        has_mass = tree_least(tree) < INFINITY;
    }
    draw->rejected += masks;
    while (masks--) set_mass(tree, masked[masks].slot, masked[masks].mass);
    return has_mass || draw->pick_count ? OK : NO_WINDOW;
}

static Status pick_from_tree(Reader *reader, Draw *draw, bool patient) {
    Tree *tree = &reader->handle.ring->trees[reader->tree];
    Status status = index_enter(&reader->handle, patient);
    if (status != OK) return status;
    float least = tree_least(tree);
    draw->least = MIN(draw->least, least);
    if (!(least < INFINITY)) {
        status = NO_WINDOW;
    } else if (draw->rounds < PLAIN_ROUNDS) {
        draw->pick_count = picks_wanted(draw);
        tree_draw(tree, &reader->random, draw->picks, draw->pick_count);
    } else {
        status = pick_and_mask(reader, draw, tree);
    }
    FAULT_POINT("draw");
    lock_release(&reader->handle);
    return status;
}

typedef struct {
    Pick pick;
    double end; /* the masses up to and including this one */
} Candidate;

static Pick choose_candidate(const Candidate *candidates, size_t count, u64 *random) {
    double point = (double)(random_bits(random) >> 11) * 0x1p-53 * candidates[count - 1].end;
    size_t low = 0, high = count - 1;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (candidates[middle].end <= point)
            low = middle + 1;
        else
            high = middle;
    }
    return candidates[low].pick;
}

/* The last resort, once rejections have cost as much as this does: lists all that can be drawn. No lock. */
static Status pick_from_list(Reader *reader, Draw *draw, u64 head, u64 span) {
    const Ring *ring = reader->handle.ring;
    Candidate *candidates = malloc(span * sizeof *candidates + 1); /* pages are only touched when used */
    if (!candidates) return NO_MEMORY;
    size_t count = 0;
    double total = 0;
    for (u64 ticket = head - span; ticket != head; ticket++) {
        Pick pick = {.slot = (u32)slot_of(ring, ticket), .mass = 1};
        u64 id = id_of(ring, pick);
        if (!id || !can_draw(reader, draw, id) || !((pick.mass = mass_of(reader, id)) > 0)) continue;
        pick.tag = tag_of(ring, id);
        candidates[count++] = (Candidate){pick, total += pick.mass};
    }
    Status status = count >= (reader->distinct ? rows_missing(draw) : 1) ? OK : NO_WINDOW;
    for (draw->pick_count = 0; status == OK && draw->pick_count < rows_missing(draw); draw->pick_count++) {
        if (reader->distinct) {
            Candidate *taken = &candidates[random_below(&reader->random, count)];
            draw->picks[draw->pick_count] = taken->pick;
            *taken = candidates[--count];
        } else {
            draw->picks[draw->pick_count] = choose_candidate(candidates, count, &reader->random);
        }
    }
    free(candidates);
    draw->rejected = 0;
    return status;
}

static inline void prefetch_pick(const Draw *draw, size_t at) {
    const Ring *ring = draw->gather.plan->ring;
    if (at >= draw->pick_count) return;
    prefetch_row(ring, row_at(ring, MIN(draw->picks[at].slot, ring->capacity - 1)));
}

/* Copies a group of rows field by field, while the next group is on its way into the cache. */
static void keep_plain_picks(Draw *draw) {
    const Ring *ring = draw->gather.plan->ring;
    size_t group = MIN(MAX(16384 / ring->row_size, 1), (size_t)GROUP);
    for (size_t at = 0; at < group; at++) prefetch_pick(draw, at);
    for (size_t at = 0; at < draw->pick_count && rows_missing(draw);) {
        Row *rows[GROUP];
        size_t count = 0, wanted = MIN(group, rows_missing(draw));
        for (; at < draw->pick_count && count < wanted; at++) {
            prefetch_pick(draw, at + group);
            u64 id = id_of(ring, draw->picks[at]);
            if (!id) continue;
            rows[count] = row_at(ring, draw->picks[at].slot);
            draw->ids[draw->filled + count] = id;
            draw->weights[draw->filled + count++] = draw->picks[at].mass;
        }
        draw->filled += gather_plain(&draw->gather, rows, draw->ids + draw->filled, count, draw->filled);
    }
}

static bool keep(Reader *reader, Draw *draw, u64 id, float mass, size_t at) {
    if (idset_has(&draw->chosen, id) || !gather_window(&draw->gather, id, at, &reader->random)) return false;
    if (reader->distinct && !idset_add(&draw->chosen, id)) draw->gather.walk.out_of_memory = true;
    draw->ids[at] = id;
    draw->weights[at] = mass;
    return true;
}

static u64 step_of_episode(Reader *reader, Draw *draw, u64 id) {
    size_t steps = steps_to_choose_from(draw, id);
    return steps ? draw->gather.walk.stops[random_below(&reader->random, steps)].id : 0;
}

static void keep_picks(Reader *reader, Draw *draw) {
    const Plan *plan = draw->gather.plan;
    const Ring *ring = plan->ring;
    if (plan->plain && !reader->distinct) return keep_plain_picks(draw);
    for (size_t at = 0; at < 2 * AHEAD; at++) prefetch_pick(draw, at);
    for (size_t at = 0; at < draw->pick_count && rows_missing(draw); at++) {
        prefetch_pick(draw, at + 2 * AHEAD);
        if (at + AHEAD < draw->pick_count && plan->window.stride == 1)
            walk_prefetch(ring, &plan->window, row_of(ring, draw->picks[at + AHEAD].slot));
        if (at + 1 < draw->pick_count) draw->gather.upcoming = row_of(ring, draw->picks[at + 1].slot);
        u64 id = id_of(ring, draw->picks[at]);
        if (id && reader->episode_first) id = step_of_episode(reader, draw, id);
        if (id && keep(reader, draw, id, draw->picks[at].mass, draw->filled)) draw->filled++;
    }
}

static Status keep_newest(Reader *reader, Draw *draw, u64 head, u64 span, bool patient) {
    const Ring *ring = reader->handle.ring;
    /* A row older than its slot's ticket is out of order, and counts only if there is no other. */
    for (int any_lap = 0; any_lap < 2; any_lap++)
        for (u64 back = 1; back <= span; back++) {
            if (!patient && back > LEAST_PICK_ROOM) return AGAIN;
            u64 id = id_of(ring, (Pick){.slot = (u32)slot_of(ring, head - back), .mass = 1});
            float mass = id && (any_lap || id >= head - back) ? mass_of(reader, id) : 0;
            if (mass > 0 && (draw->has_newest = keep(reader, draw, id, mass, draw->gather.size - 1))) return OK;
        }
    return NO_WINDOW;
}

static void weigh(const Reader *reader, Draw *draw, double beta) {
    if (reader->tree < 0) return; /* every mass was 1 */
    float least = reader->weighs_by_batch ? INFINITY : draw->least, *weights = draw->weights;
    u32 lowest = bits_of(least); /* as bits, which compare alike, and can be compared in vectors */
    for (size_t at = 0; at < draw->gather.size; at++) lowest = MIN(lowest, bits_of(weights[at]));
    kernels->weights(weights, draw->gather.size, float_of(lowest), beta);
}

void draw_count(Reader *reader, const u64 *ids, size_t size) {
    const Ring *ring = reader->handle.ring;
    for (const u64 *id = ids; id < ids + size; id++) {
        Word *hits = &row_of(ring, *id)->hits;
        u64 seen = LOAD(*hits, relaxed);
        /* The tag keeps a hit off the slot's next row. */
        while (seen >> 32 == tag_of(ring, *id) && (seen + 1) % TAKEN && !SWAP_IF(*hits, seen, seen + 1)) continue;
    }
    count(&reader->handle, SAMPLED, size);
    count(&reader->handle, BATCHES, 1);
}

static Status draw_round(Reader *reader, Draw *draw, bool patient) {
    const Ring *ring = reader->handle.ring;
    u64 head = LOAD(ring->control->head, relaxed), span = ring_span(ring, head); /* rows are checked one by one */
    Status status;
    if (reader->includes_newest && !draw->has_newest && (status = keep_newest(reader, draw, head, span, patient)) != OK)
        return status;
    bool lists = draw->rejected > span + LEAST_PICK_ROOM;
    if (!patient && (lists || draw->rounds >= PLAIN_ROUNDS)) return AGAIN;
    status = lists              ? pick_from_list(reader, draw, head, span)
             : reader->tree < 0 ? pick_uniformly(reader, draw, head, span)
                                : pick_from_tree(reader, draw, patient);
    if (status != OK) return status;
    FAULT_POINT("pick");
    size_t before = draw->filled;
    keep_picks(reader, draw);
    draw->rejected += draw->pick_count - (draw->filled - before);
    draw->rounds++;
    /* Whatever the list held is gone already, or cannot be unpacked: that is a reason to wait. */
    return lists && draw->filled == before && rows_missing(draw) ? NO_WINDOW : OK;
}

static void start_over(Draw *draw) {
    draw->filled = draw->rounds = draw->rejected = 0;
    draw->has_newest = false;
    draw->least = INFINITY;
    idset_clear(&draw->chosen);
}

static Status draw_unpaced(Reader *reader, Draw *draw, double beta, bool patient) {
    const Ring *ring = reader->handle.ring;
    if (!reader->has_enough) reader->has_enough = is_full(ring) || steps_stored(ring) >= ring->min_size;
    if (!reader->has_enough) return TOO_FEW;

    idset_clear(&draw->gather.walk.open_episodes); /* they may have ended while we waited */
    for (int round = 0; round < ROUNDS_A_CALL; round++) {
        Status status = draw_round(reader, draw, patient);
        if (draw->gather.walk.out_of_memory) return NO_MEMORY;
        /* Part of a draw without replacement would favour the rows that were there before the wait. */
        if (status == NO_WINDOW && (!draw->filled || reader->distinct)) start_over(draw);
        if (status != OK) return status;
        if (!rows_missing(draw)) {
            weigh(reader, draw, beta);
            draw_count(reader, draw->ids, draw->gather.size);
            return OK;
        }
    }
    return AGAIN;
}

Status draw_batch(Reader *reader, Draw *draw, double beta, bool patient) {
    Ring *ring = reader->handle.ring;
    if (!is_paced(ring)) return draw_unpaced(reader, draw, beta, patient);
    u64 added = seats_total(ring, ADDED);
    Status status = pace_reader(ring, draw->gather.size);
    if (status == OK) status = draw_unpaced(reader, draw, beta, patient);
    if (status == TOO_FEW || status == NO_WINDOW) pace_ask_for_more(ring, added);
    return status;
}
