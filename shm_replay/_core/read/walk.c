#include "read/walk.h"

#include "ring/removals.h"
#include "ring/tickets.h"

/* So many hops in a group cost less than making an outline. */
enum { SHORT_WAY = 64 };

void walker_open(Walker *walker, const Ring *ring, Outlines *outlines) {
    memset(walker, 0, offsetof(Walker, walks));
    walker->ring = ring;
    walker->outlines = outlines;
    outlines->has_failed = false;
}

void walker_close(Walker *walker) {
    for (Walk *walk = walker->walks; walk < walker->walks + walker->prepared; walk++)
        if (walk->stops != walk->few) free(walk->stops);
    walker->prepared = 0;
    idmap_clear(&walker->tips);
}

static bool grow(Walker *walker, Walk *walk) {
    size_t room = MAX(2 * walk->room, 96);
    Stop *stops = realloc(walk->stops == walk->few ? NULL : walk->stops, room * sizeof *stops);
    if (!stops) return walker->has_failed = true, false;
    if (walk->stops == walk->few) memcpy(stops, walk->few, sizeof walk->few);
    walk->stops = stops;
    walk->room = room;
    return true;
}

static inline Stop *newest_stop(const Walk *walk) { return &walk->stops[walk->count - 1]; }

/* What stops a window also stops those of the rows between its anchor and there. Returns false. */
static bool fail(Walk *walk, Verdict verdict) {
    walk->verdict = verdict;
    walk->alike_from = MIN(walk->anchor_id, newest_stop(walk)->id);
    walk->alike_to = MAX(walk->anchor_id, newest_stop(walk)->id);
    walk->tip_is_last = newest_stop(walk)->link & LAST;
    walk->alike_before = 0;
    return false;
}

/* On the way forward, it also stops the earlier windows that reach as far. */
static bool fail_ahead(Walk *walk, const Window *window, Verdict verdict) {
    fail(walk, verdict);
    bool all_reach = window->to_end && !window->crosses && verdict == EARLY;
    walk->alike_before = all_reach ? UINT64_MAX : window->after - MIN(walk->length + 1, window->after);
    return false;
}

static inline bool visit(Walker *walker, Walk *walk, Row *row, u64 id) {
    LinkValues links;
    if (!read_links(row, id, &links))
        return walk->is_broken = true, walk->count ? fail(walk, NEVER) : (walk->verdict = LOST, false);
    if (walk->count == walk->room && !grow(walker, walk)) return fail(walk, LOST);
    walk->stops[walk->count++] = (Stop){row, id, links.next, links.step};
    walk->previous = links.previous;
    walk->episode = links.episode;
    return true;
}

static inline bool read_stop(Stop *stop) {
    Row *row = stop->row;
    u64 id = stop->id;
    LinkValues links;
    if (!read_links(row, id, &links)) return false;
    return stop->link = links.next, stop->step = links.step, true;
}

/* The functions from here to `hop_together` return whether the walk has another hop to make, to `next_id`.
 * Ids grow along a stream. Insisting on that keeps damaged links from leading round in a circle. */

static inline bool go_back(Walk *walk) {
    walk->next_id = walk->previous;
    return walk->previous < newest_stop(walk)->id || fail(walk, NEVER);
}

static bool stop_short(Walker *walker, Walk *walk, const Window *window) {
    const Stop *stop = newest_stop(walk);
    if (stop->link & OPEN) {
        if (window->to_end && !(stop->step & TAIL) && !(stop->link & LAST))
            idmap_put(&walker->tips, walk->episode, stop->id);
        return fail_ahead(walk, window, EARLY);
    }
    /* A dead writer's heir may have ended the episode at the step before, since we passed that. */
    bool has_changed = stop->id != walk->anchor_id && LOAD(links_of(stop[-1].row)->next, relaxed) != stop[-1].link;
    return fail(walk, has_changed ? LOST : NEVER);
}

static inline bool go_on(Walker *walker, Walk *walk, const Window *window) {
    walk->next_id = successor_in(newest_stop(walk)->link);
    return walk->next_id > newest_stop(walk)->id || stop_short(walker, walk, window);
}

static bool is_known_open(const Walker *walker, Walk *walk, const Window *window) {
    u64 tip = idmap_get(&walker->tips, walk->episode);
    if (tip < newest_stop(walk)->id) return false;
    fail_ahead(walk, window, EARLY);
    walk->alike_to = tip;
    walk->tip_is_last = false;
    return true;
}

/* The episode's first step is stored. So are those after it, unless some were removed. */
static bool may_skip_to_start(Walker *walker, Walk *walk) {
    if (!walk->may_skip || step_index(walk->stops) <= SHORT_WAY) return false;
    if (!may_have_holes(walker->ring)) return true;
    Outline *outline = outline_follow(walker->outlines, walker->ring, walk->episode, walk->anchor_id);
    return walk->may_skip =
               outline && (!outline->has_ended || outline_trace(walker->outlines, walker->ring, outline, 0));
}

/* Collects the rows before the anchor, newest first, and then turns the stops round. */
static inline bool choose_earlier(Walker *walker, Walk *walk, const Window *window) {
    const Stop *stop = newest_stop(walk);
    if (walk->stage == GOING_BACK) {
        walk->padding -= walk->count > 1 && !(stop->step & TAIL);
        if (walk->padding && (step_index(stop) || (window->crosses && walk->previous))) return go_back(walk);
        if ((walk->padding && window->full) || stop->step & TAIL) return fail(walk, NEVER);
        walk->first = walk->count - 1;
        walk->stage = STACKING;
    }
    bool seeks_start = window->from_start && !may_skip_to_start(walker, walk);
    if (step_index(stop) && (seeks_start || walk->count - walk->first < window->frames)) return go_back(walk);

    walk->anchor = walk->count - 1;
    walk->first = walk->anchor - walk->first;
    for (size_t low = 0, high = walk->anchor; low < high; low++, high--) {
        Stop kept = walk->stops[low];
        walk->stops[low] = walk->stops[high];
        walk->stops[high] = kept;
    }
    walk->stage = STEPPING;
    walk->episode = LOAD(links_of(newest_stop(walk)->row)->episode, relaxed);
    return still_holds(newest_stop(walk)->row, walk->anchor_id) ? false : fail(walk, LOST);
}

static inline bool ends_stream(const Stop *stop) { return !(stop->link & (OPEN | VALUE_BITS)); }

static inline bool keeps_returns(const Outlines *outlines) { return outlines->plan && outlines->plan->return_count; }

/* Lets an outline stand for the rest of the way, if there is one or it is worth making. */
static bool skip_to_end(Walker *walker, Walk *walk, const Window *window) {
    Outlines *outlines = walker->outlines;
    const Stop *stop = newest_stop(walk);
    if (walk->count - walk->last <= SHORT_WAY && !outline_of(outlines, walk->episode))
        return go_on(walker, walk, window);
    Outline *outline = outline_follow(outlines, walker->ring, walk->episode, stop->id);
    if (outline && !outline->has_ended) {
        if (!(outline->tip_link & LAST)) idmap_put(&walker->tips, walk->episode, outline->tip);
        fail_ahead(walk, window, EARLY);
        walk->alike_to = outline->tip;
        walk->tip_is_last = outline->tip_link & LAST;
        return false;
    }
    bool needs_each_step = keeps_returns(outlines) || window->needed_count || may_have_holes(walker->ring);
    if (!outline || outline->tip < stop->id ||
        (needs_each_step && !outline_trace(outlines, walker->ring, outline, step_index(stop))))
        return walk->may_skip = false, go_on(walker, walk, window);
    walk->outline = outline;
    walk->rest = (outline->tip_step & VALUE_BITS) + 1 - step_index(&walk->stops[walk->anchor]);
    return false;
}

/* It needs the stop after the window's last, and for returns it needs a milestone. */
static inline bool can_skip_from_here(const Walker *walker, const Walk *walk) {
    return walk->may_skip && walk->count > walk->last + 1 &&
           (newest_stop(walk)->step % MILESTONE_STEPS == 0 ||
            (walk->count == walk->last + 2 && !keeps_returns(walker->outlines)));
}

static inline bool approach_end(Walker *walker, Walk *walk, const Window *window) {
    u64 link = newest_stop(walk)->link;
    if (!(link & LAST))
        return can_skip_from_here(walker, walk) ? skip_to_end(walker, walk, window) : go_on(walker, walk, window);
    if (window->skips_cut && link & CUT) return fail(walk, NEVER);
    walk->stage = DONE;
    return walker->ring->has_next && go_on(walker, walk, window);
}

/* The window has all the steps that it will get. */
static inline bool go_beyond(Walker *walker, Walk *walk, const Window *window) {
    walk->count = walk->last + 1;
    const Stop *last = newest_stop(walk);
    bool has_ended = last->link & LAST;
    if (window->full && walk->length < window->after) return fail_ahead(walk, window, NEVER);
    if (window->skips_truncated && has_ended && !(last->step & TERMINAL)) return fail(walk, NEVER);
    walk->stage = window->to_end ? GOING_TO_END : DONE;
    if (window->to_end)
        return (has_ended || !is_known_open(walker, walk, window)) && approach_end(walker, walk, window);
    return (window->needs_next || (window->needs_following && !has_ended)) && go_on(walker, walk, window);
}

static inline bool choose_later(Walker *walker, Walk *walk, const Window *window) {
    const Stop *stop = newest_stop(walk);
    if (walk->stage != STEPPING) {
        if (walk->stage == DONE) return false;
        if (walk->stage == GOING_TO_END) return approach_end(walker, walk, window);
        /* If an episode's first step ends the stream, its next values died with its writer. */
        if (ends_stream(stop)) return go_beyond(walker, walk, window);
        if (walk->stage == AT_TAIL) return walk->stage = AT_NEXT_EPISODE, go_on(walker, walk, window);
        walk->stage = STEPPING;
    }
    walk->last = walk->count - 1;
    if (++walk->length == window->after) return go_beyond(walker, walk, window);
    if (stop->link & LAST) {
        if (!window->crosses || ends_stream(stop)) return go_beyond(walker, walk, window);
        if (walker->ring->has_next) walk->stage = AT_TAIL;
    }
    return go_on(walker, walk, window);
}

static inline void prefetch_hop(const Ring *ring, Walk *walk) {
    walk->next_row = row_of(ring, walk->next_id);
    prefetch(walk->next_row);
    prefetch((char *)walk->next_row + 64);
}

static ALWAYS_INLINE void hop_together(Walker *walker, const Window *window, size_t count,
                                       bool choose(Walker *, Walk *, const Window *)) {
    const Ring *ring = walker->ring;
    Walk *going[GROUP];
    size_t left = 0;
    for (Walk *walk = walker->walks; walk < walker->walks + count; walk++)
        if (walk->verdict == COMPLETE && walk->stage != DONE) going[left++] = walk;
    for (bool has_begun = false; left; has_begun = true) {
        walker->hops += left;
        count = left;
        left = 0;
        for (size_t at = 0; at < count; at++) {
            Walk *walk = going[at];
            if ((has_begun && !visit(walker, walk, walk->next_row, walk->next_id)) || !choose(walker, walk, window))
                continue;
            prefetch_hop(ring, going[left++] = walk);
        }
    }
}

/* Most hops go from the middle of an episode to its next step, and need none of choose_later's thought. This makes
 * those, and leaves each walk to that function as soon as it meets anything else. */
static void step_together(Walker *walker, const Window *window, size_t count) {
    const Ring ring = {.capacity = walker->ring->capacity,
                       .reciprocal = walker->ring->reciprocal,
                       .rows = walker->ring->rows,
                       .row_size = walker->ring->row_size};
    const u64 after = window->after,
              hops = after - 1 + (!window->to_end && (window->needs_next || window->needs_following));
    const size_t whole = prefetched_size(&ring),
                 passing = MIN(MAX(window->bytes_in_passing, sizeof(Row) + sizeof(Links)), whole);
    struct {
        Walk *walk;
        Stop *next, *end;
    } going[GROUP];
    size_t left = 0;
    for (Walk *walk = walker->walks; walk < walker->walks + count; walk++)
        if (walk->verdict == COMPLETE)
            going[left++] = (typeof(*going)){walk, walk->stops + walk->count, walk->stops + walk->room};
    /* A stop is filled in over two rounds: where it is, and once that is in the cache, what it says. */
    for (u64 hop = 0; (count = left); hop++) {
        const size_t wanted = hop + 1 >= after ? whole : passing;
        walker->hops += left;
        left = 0;
        for (size_t at = 0; at < count; at++) {
            typeof(*going) own = going[at];
            Stop *stop = own.next - 1;
            u64 made = hop;
            if (hop && !read_stop(stop)) {
                made--;
            } else if (hop < hops && stop->link > stop->id && stop->link <= VALUE_BITS) {
                if (own.next == own.end && grow(walker, own.walk)) {
                    own.next = own.walk->stops + own.walk->count + hop, own.end = own.walk->stops + own.walk->room;
                    stop = own.next - 1;
                }
                if (own.next < own.end) {
                    own.next->row = row_of(&ring, own.next->id = stop->link);
                    prefetch_bytes(own.next++->row, wanted);
                    going[left++] = own;
                    continue;
                }
            }
            Walk *walk = own.walk;
            walk->count += made;
            walk->length = made;
            if (made == after) walk->last = walk->count - 2, walk->stage = DONE;
        }
    }
}

static inline void begin(Walker *walker, Walk *walk, const Window *window, Row *row, u64 id) {
    walk->verdict = COMPLETE;
    walk->count = walk->first = walk->anchor = walk->last = walk->length = 0;
    walk->padding = window->before;
    walk->alike_before = 0;
    walk->anchor_id = id;
    walk->outline = NULL;
    walk->is_broken = false;
    walk->may_skip = window->is_outlined;
    if (!walker->ring->episodic) {
        walk->stops[0] = (Stop){.row = row, .id = id};
        walk->count = walk->end = walk->length = 1;
        if (!holds(row, id)) walk->verdict = LOST;
    } else if (visit(walker, walk, row, id)) {
        /* An episode is named after its first step, so this saves walking back along one whose start is gone. */
        if (!is_on_stride(walk->stops[0].step, window->stride) ||
            (window->from_start && !holds(row_of(walker->ring, walk->episode), walk->episode)))
            fail(walk, NEVER);
        else if (window->to_end)
            is_known_open(walker, walk, window);
    }
}

static void check_annotations(const Ring *ring, const Window *window, Walk *walk) {
    size_t end = !window->to_end ? walk->last + 1 : walk->outline ? walk->end : walk->end - ring->has_next;
    for (size_t index = walk->first; walk->verdict == COMPLETE && index < end; index++)
        if (!(walk->stops[index].step & TAIL) && !has_needed(ring, window, walk->stops[index].id))
            walk->verdict = UNWRITTEN, walk->sought = index;
}

/* The log of edits names slots. If a row has outlived its lap, a later step of its episode may have been edited and
 * then evicted, and its slot told nothing of that. */
static void distrust_outlines(Walker *walker, const Window *window, size_t count) {
    const Ring *ring = walker->ring;
    FENCE(acquire); /* pairs with slot_take: the head is no older than a slot that outlines_tidy looked at */
    u64 head = LOAD(ring->control->head, relaxed), oldest = head - MIN(head, ring->capacity);
    for (Walk *walk = walker->walks; walk < walker->walks + count; walk++)
        if (walk->verdict == COMPLETE)
            walk->may_skip = came_since(ring, window->from_start ? walk->episode : walk->anchor_id, oldest);
}

/* Or each pick that a removal has spoilt would be followed all the way to the gap. */
static void stop_at_known_gaps(Walker *walker, const Window *window, size_t count) {
    for (Walk *walk = walker->walks; walk < walker->walks + count; walk++) {
        const Outline *outline = walk->verdict == COMPLETE ? outline_of(walker->outlines, walk->episode) : NULL;
        if (outline && outline->gap > (window->from_start ? 0 : walk->anchor_id))
            walk->is_broken = true, fail(walk, NEVER);
    }
}

static void note_gaps(Walker *walker, const Window *window, size_t count) {
    for (Walk *walk = walker->walks; walk < walker->walks + count; walk++)
        if (walk->is_broken && walk->count > SHORT_WAY && (!window->crosses || walk->stage == GOING_TO_END))
            outline_note_gap(walker->outlines, walk->episode, walk->next_id);
}

void walk_together(Walker *walker, const Window *window, Row *const *rows, const u64 *ids, size_t count) {
    for (Walk *walk; walker->prepared < count; walker->prepared++) {
        walk = &walker->walks[walker->prepared];
        walk->stops = walk->few;
        walk->room = FEW_STOPS;
    }
    const Ring *ring = walker->ring;
    if (window->is_outlined) outlines_tidy(walker->outlines, ring);
    bool looks_back = window->before || window->frames > 1 || window->from_start;
    for (size_t at = 0; at < count; at++) {
        walker->walks[at].stage = looks_back ? GOING_BACK : STEPPING;
        begin(walker, &walker->walks[at], window, rows[at], ids[at]);
    }
    if (!ring->episodic) return;
    if (window->is_outlined && LOAD(ring->control->edits.begun, relaxed)) distrust_outlines(walker, window, count);
    bool minds_gaps = window->is_outlined && window->to_end && may_have_holes(ring);
    if (minds_gaps) stop_at_known_gaps(walker, window, count);
    if (looks_back) hop_together(walker, window, count, choose_earlier);
    step_together(walker, window, count);
    hop_together(walker, window, count, choose_later);
    if (minds_gaps) note_gaps(walker, window, count);
    for (Walk *walk = walker->walks; walk < walker->walks + count; walk++) {
        walk->end = walk->count;
        if (window->needed_count && walk->verdict == COMPLETE) check_annotations(ring, window, walk);
    }
}

/* An outline that has let a walk down is made anew. */
static bool lose(Walk *walk) {
    if (walk->outline) outline_forget(walk->outline);
    return walk->verdict = LOST, false;
}

/* Returns whether the step lies beyond the walk's stops, and has to be reached from `next_id`. */
static bool aim(Walker *walker, Walk *walk, u64 step) {
    const Ring *ring = walker->ring;
    walk->count = walk->end;
    walk->sought = walk->anchor + step - step_index(&walk->stops[walk->anchor]);
    if (walk->sought < walk->end - ring->has_next) return false;
    /* A milestone that the walk has passed may be gone, being older than the anchor. */
    const Stop *newest = newest_stop(walk);
    if (walk->outline && step >= step_index(newest) && step - step % MILESTONE_STEPS <= step_index(newest))
        return walk->next_id = successor_in(newest->link), true;
    Outline *outline =
        walk->outline ? walk->outline : outline_follow(walker->outlines, ring, walk->episode, walk->anchor_id);
    if (!outline || !outline->has_ended) return lose(walk);
    walk->sought = walk->end;
    if (step == (outline->tip_step & VALUE_BITS)) return walk->next_id = outline->tip, true;
    const Milestone *milestone = outline_trace(walker->outlines, ring, outline, step);
    if (!milestone) return lose(walk);
    walk->sought += step % MILESTONE_STEPS;
    return walk->next_id = milestone->id, true;
}

void walk_to_steps(Walker *walker, Walk *const *walks, const u64 *steps, size_t count) {
    const Ring *ring = walker->ring;
    Walk *going[GROUP];
    size_t left = 0;
    for (size_t at = 0; at < count; at++)
        if (aim(walker, walks[at], steps[at])) prefetch_hop(ring, going[left++] = walks[at]);
    while ((count = left)) {
        walker->hops += left;
        left = 0;
        for (size_t at = 0; at < count; at++) {
            Walk *walk = going[at];
            if (!(visit(walker, walk, walk->next_row, walk->next_id) || lose(walk)) ||
                walk->count > walk->sought + ring->has_next)
                continue;
            walk->next_id = successor_in(newest_stop(walk)->link);
            prefetch_hop(ring, going[left++] = walk);
        }
    }
}

bool walk_still_holds(const Walk *walk) {
    FENCE(acquire); /* as in still_holds */
    u64 differences = 0;
    for (const Stop *stop = walk->stops; stop < walk->stops + walk->count; stop++)
        differences |= LOAD(stop->row->stamp, relaxed) ^ stop->id;
    return !differences;
}
