#include "read/walk.h"

void walk_free(Walk *walk) {
    free(walk->stops);
    free(walk->steps);
    idset_clear(&walk->open_episodes);
}

static bool grow(Walk *walk, void *array, size_t *room, size_t size) {
    size_t more = *room ? 2 * *room : 32;
    void *grown = realloc(*(void **)array, more * size);
    if (!grown) return walk->out_of_memory = true, false;
    *(void **)array = grown;
    *room = more;
    return true;
}

/* Appends the row `id` to the stops, if it is stored. The pointer is good until the next visit. */
static inline Stop *visit(Walk *walk, u64 id) {
    const Ring *ring = walk->ring;
    Row *row = row_of(ring, id);
    /* Only damaged links could go round in a circle. */
    if (!holds(row, id) || walk->count >= ring->capacity) return NULL;
    if (walk->count == walk->room && !grow(walk, &walk->stops, &walk->room, sizeof(Stop))) return NULL;
    Stop *stop = &walk->stops[walk->count++];
    *stop = (Stop){.row = row, .id = id};
    if (ring->episodic) {
        Links *links = links_of(row);
        stop->link = LOAD(links->next, acquire); /* pairs with stream_link */
        stop->step = LOAD(links->step, relaxed);
        stop->previous = LOAD(links->previous, relaxed);
        stop->episode = LOAD(links->episode, relaxed);
    }
    return still_holds(row, id) ? stop : NULL;
}

static inline Stop *newest_stop(const Walk *walk) { return &walk->stops[walk->count - 1]; }

static inline bool place_step(Walk *walk, size_t position) {
    while (position >= walk->steps_room)
        if (!grow(walk, &walk->steps, &walk->steps_room, sizeof *walk->steps)) return false;
    walk->steps[position] = walk->count - 1;
    return true;
}

/* Collects the rows before the anchor, newest first, and then turns the stops round. */
static bool walk_back(Walk *walk, const Window *window) {
    Stop *stop = newest_stop(walk);
    walk->first = window->before;
    while (walk->first && (step_index(stop) || (window->crosses && stop->previous))) {
        if (!(stop = visit(walk, stop->previous))) return false;
        if (!(stop->step & TAIL) && !place_step(walk, --walk->first)) return false;
    }
    if (window->full && walk->first) return false;
    for (u64 more = window->from_start ? UINT64_MAX : window->frames - 1; more && step_index(stop); more--)
        if (!(stop = visit(walk, stop->previous))) return false;

    walk->anchor = walk->count - 1;
    for (size_t low = 0, high = walk->anchor; low < high; low++, high--) {
        Stop kept = walk->stops[low];
        walk->stops[low] = walk->stops[high];
        walk->stops[high] = kept;
    }
    for (size_t position = walk->first; position < window->before; position++)
        walk->steps[position] = walk->anchor - walk->steps[position];
    return true;
}

static inline bool ends_stream(const Stop *stop) { return !(stop->link & (OPEN | VALUE_BITS)); }

static inline Stop *visit_successor(Walk *walk) {
    const Stop *stop = newest_stop(walk);
    if (!(stop->link & OPEN)) return visit(walk, stop->link & VALUE_BITS);
    walk->is_early = true;
    if (walk->tracks_open && !(stop->step & TAIL) && !(stop->link & LAST) &&
        !idset_add(&walk->open_episodes, stop->episode))
        walk->out_of_memory = true;
    return NULL;
}

/* From the last step of an episode to the first of the next. `*ended` if the stream has no such step. */
static bool cross(Walk *walk, bool *ended) {
    bool tails = walk->ring->has_next;
    if (tails && !visit_successor(walk)) return false;
    if ((*ended = ends_stream(newest_stop(walk)))) return true;
    if (!visit_successor(walk)) return false;
    /* A dead writer's newest step has no next values. */
    *ended = tails && ends_stream(newest_stop(walk));
    return true;
}

static bool walk_to_end(Walk *walk, const Window *window, size_t from) {
    u64 episode = walk->stops[from].episode;
    walk->count = from + 1;
    if ((walk->is_early = idset_has(&walk->open_episodes, episode))) return false;
    while (!(newest_stop(walk)->link & LAST)) {
        if (!visit_successor(walk)) return false;
    }
    if (window->skips_cut && newest_stop(walk)->link & CUT) return false;
    return !walk->ring->has_next || visit_successor(walk);
}

static bool walk_forward(Walk *walk, const Window *window) {
    size_t wanted = window->before + window->after;
    for (walk->end = window->before;;) {
        if (!place_step(walk, walk->end++)) return false;
        bool ended = newest_stop(walk)->link & LAST;
        if (walk->end == wanted || (ended && !window->crosses)) break;
        if (!(ended ? cross(walk, &ended) : visit_successor(walk) != NULL)) return false;
        if (ended) break;
    }
    if (window->full && walk->end < wanted) return false;

    size_t last = walk->steps[walk->end - 1];
    u64 link = walk->stops[last].link;
    if (window->needs_following && link & LAST && !(walk->stops[last].step & TERMINAL)) return false;
    if (window->to_end) return walk_to_end(walk, window, last);
    walk->count = last + 1;
    bool needs_successor = window->needs_next || (window->needs_following && !(link & LAST));
    return !needs_successor || visit_successor(walk);
}

bool walk_window(Walk *walk, const Window *window, u64 id) {
    walk->count = 0;
    walk->is_early = false;
    Stop *anchor = visit(walk, id);
    if (!anchor || anchor->step & TAIL || (window->stride > 1 && step_index(anchor) % window->stride)) return false;
    walk->tracks_open = window->to_end;
    if ((walk->is_early = window->to_end && idset_has(&walk->open_episodes, anchor->episode))) return false;
    /* An episode is named after its first step, so this saves walking back along one whose start is gone. */
    if (window->from_start && !holds(row_of(walk->ring, anchor->episode), anchor->episode)) return false;
    return walk_back(walk, window) && walk_forward(walk, window);
}

bool walk_still_holds(const Walk *walk) {
    for (const Stop *stop = walk->stops; stop < walk->stops + walk->count; stop++)
        if (!still_holds(stop->row, stop->id)) return false;
    return true;
}

static void prefetch_along(const Ring *ring, u64 id, u64 hop, u64 rows) {
    for (u64 left = MIN(rows, 8); left; left--) {
        char *row = (char *)row_of(ring, id += hop);
        __builtin_prefetch(row);
        __builtin_prefetch(row + 64);
    }
}

/* A stream's rows are mostly evenly spaced. Relaxed and unchecked: a wrong guess only wastes a prefetch. */
void walk_prefetch(const Ring *ring, const Window *window, Row *row) {
    if (!ring->episodic) return;
    u64 id = LOAD(row->stamp, relaxed);
    u64 next = LOAD(links_of(row)->next, relaxed), previous = LOAD(links_of(row)->previous, relaxed);
    prefetch_along(ring, id, (next & VALUE_BITS) - id, window->after - 1 + window->needs_next);
    prefetch_along(ring, id, previous - id, window->before + window->frames - 1);
}
