#include "read/take.h"

#include "index/lock.h"
#include "ring/edits.h"
#include "ring/marks.h"
#include "ring/pace.h"
#include "ring/removals.h"
#include "ring/tickets.h"
#include "write/room.h"

/* Marks. */

typedef enum { LOOK, MARK, UNMARK, PASS_OVER, ACKNOWLEDGE } Deed;

/* The tag keeps the mark off the slot's next row. False if the row is gone, or its mark is not for this deed. */
static inline bool set_mark(const Handle *handle, u64 id, Deed deed) {
    const Ring *ring = handle->ring;
    Word *word = mark_of(ring, row_of(ring, id), handle->consumer);
    u32 own = handle->acknowledges ? holder_in(handle) : TAKEN, bits = ring->consumer_count ? UINT32_MAX : TAKEN;
    u32 mark = deed == UNMARK ? 0 : deed == MARK ? own : TAKEN;
    /* The swap also releases our copy of the row to the writer whom the mark lets evict it. It pairs with this load. */
    for (u64 seen = LOAD(*word, acquire); seen >> 32 == tag_of(ring, id);) {
        if (deed == MARK || deed == PASS_OVER ? seen & TAKEN || is_held(ring, seen) : (seen & bits) != own) break;
        if (SWAP_IF(*word, seen, (seen & ~(u64)bits) | mark)) return true;
    }
    return false;
}

#define SOME_ARE_HELD UINT64_MAX

/* Goes along a window's own steps after the anchor. Returns how many it has with the anchor. When it only looks, that
 * is 0 if it finds one taken or removed, or SOME_ARE_HELD. */
static inline u64 visit_own_steps(const Handle *handle, const Window *window, u64 id, Deed deed) {
    const Ring *ring = handle->ring;
    u64 steps = 1, most = window->stride == FIRST_STEP_ONLY ? UINT64_MAX : MIN(window->after, window->stride);
    for (LinkValues links; steps < most && read_links(row_of(ring, id), id, &links); steps++) {
        if (links.next & LAST || successor_in(links.next) <= id) break;
        Row *row = row_of(ring, id = successor_in(links.next));
        if (deed != LOOK) {
            set_mark(handle, id, deed);
        } else if (is_claimed_by(ring, row, handle->consumer)) {
            bool is_done = is_done_by(ring, row, handle->consumer);
            if (still_holds(row, id)) return is_done ? 0 : SOME_ARE_HELD;
        }
    }
    if (deed != LOOK || most == 1) return steps;
    u64 stamp = LOAD(row_of(ring, id)->stamp, relaxed); /* the lock orders marks and removals */
    /* Under back-pressure, a step that is gone was removed or taken, even if its slot no longer says so. */
    return (ring->back_pressure ? stamp != id : is_removed(stamp) && last_id_in(stamp) == id) ? 0 : steps;
}

static void count_taken(Handle *handle, u64 steps) {
    count(handle, TAKEN_STEPS, steps);
    pace_count_used(handle->ring, steps);
    announce_room(handle->ring);
}

/* The anchor's mark decides, so it is set first and cleared last: others never see just the later ones. */
Status take_mark(Handle *handle, const Window *window, const u64 *ids, size_t total, u64 *steps, bool *contested,
                 Effort *effort) {
    const Ring *ring = handle->ring;
    Status status = lock_acquire(handle, effort);
    if (status != OK) return status;
    if (handle->acknowledges) STORE(handle->seat->holder, holder_in(handle), release); /* pairs with is_held */
    *contested = false;
    for (size_t at = 0; at < total && !*contested; at++) {
        Row *row = row_of(ring, ids[at]);
        /* Counted now: once the anchor is marked, writers may evict the steps after it. */
        steps[at] = visit_own_steps(handle, window, ids[at], LOOK);
        /* The mark first, or it could be the next row's. Under back-pressure, a row that is gone was taken. */
        bool is_marked = is_claimed_by(ring, row, handle->consumer);
        *contested = !steps[at] || steps[at] == SOME_ARE_HELD ||
                     (still_holds(row, ids[at]) ? is_marked : ring->back_pressure != NO_BACK_PRESSURE);
    }
    u64 sum = 0;
    for (size_t at = 0; at < total && !*contested; sum += steps[at++]) {
        if (!set_mark(handle, ids[at], MARK)) steps[at] = 0;
        FAULT_POINT("take");
        if (steps[at] > 1) visit_own_steps(handle, window, ids[at], MARK);
    }
    count_taken(handle, sum);
    lock_release(handle);
    bell_count(&ring->control->bells[USES], MAX(sum, 1)); /* a held writer has to say so again: see room_state */
    return OK;
}

void take_undo(Handle *handle, const Window *window, const u64 *ids, size_t total) {
    u64 sum = 0;
    for (size_t at = 0; at < total; at++) {
        u64 steps = visit_own_steps(handle, window, ids[at], UNMARK);
        if (set_mark(handle, ids[at], UNMARK)) sum += steps;
    }
    count_taken(handle, -sum);
    atomic_fetch_add(&handle->ring->control->returns, 1); /* every taker has to look again; pairs with begin_search */
    rouse_learners(handle->ring->control);
    bell_count(&handle->ring->control->bells[USES], 1);
}

/* The anchor first again: were we to die after a later step, the window could never be taken whole. */
size_t take_acknowledge(Handle *handle, const Window *window, const u64 *ids, size_t total) {
    size_t done = 0;
    for (const u64 *id = ids; id < ids + total; id++) {
        Row *row = row_of(handle->ring, *id);
        if (!holds(row, *id)) continue; /* a removed row keeps its tag */
        /* Relaxed: right if the mark is still ours. A window's later steps have the same mark as its anchor. */
        bool is_anchor = !handle->ring->episodic || is_on_stride(LOAD(links_of(row)->step, relaxed), window->stride);
        if (!is_anchor || !set_mark(handle, *id, ACKNOWLEDGE)) continue;
        FAULT_POINT("acknowledge");
        visit_own_steps(handle, window, *id, ACKNOWLEDGE);
        done++;
    }
    announce_room(handle->ring);
    bell_count(&handle->ring->control->bells[USES], 1);
    return done;
}

/* Finding. */

void taker_close(Taker *taker) {
    free(taker->pending.items);
    idmap_clear(&taker->tips);
    outlines_close(&taker->outlines);
    *taker = (Taker){0};
}

/* One piece of a search. */
typedef struct {
    Handle *handle;
    Finding *finding;
    IdMap early; /* episodes with a window that is, so that their later ones need no walk, and do not overtake it */
    IdMap never; /* for some episodes, twice the last of a stretch of steps without a window, plus 1 if they count */
    u64 settled;
    Walker walker;
} Search;

/* This window will never be whole, and must not hold the writers up for ever. */
static Verdict pass_over(Handle *handle, u64 id, u64 steps) {
    if (!handle->ring->back_pressure || !set_mark(handle, id, PASS_OVER)) return NEVER;
    count(handle, MISSED, steps);
    announce_room(handle->ring);
    bell_count(&handle->ring->control->bells[USES], 1);
    return NEVER;
}

/* EARLY if its ticket needs another look later. */
static Verdict judge_window(Search *search, Row *row, u64 id, bool is_in_order) {
    const Window *window = &search->finding->plan->window;
    const IdMap *tips = &search->walker.tips;
    LinkValues links;
    if (!read_links(row, id, &links) || !is_on_stride(links.step, window->stride)) return NEVER;
    if (idmap_get(tips, links.episode)) return NEVER; /* reopen_finished will come back to it */
    if (idmap_get(&search->early, links.episode)) return EARLY;
    u64 never = idmap_get(&search->never, links.episode);
    if (is_in_order && id <= never / 2) return pass_over(search->handle, id, never % 2);
    const Walk *walk = walk_alone(&search->walker, window, id);
    if (walk->verdict == EARLY && idmap_get(tips, links.episode)) return NEVER;
    if (walk->verdict != COMPLETE && walk->verdict != NEVER) return idmap_put(&search->early, links.episode, 1), EARLY;
    u64 steps = walk->verdict == COMPLETE ? visit_own_steps(search->handle, window, id, LOOK) : 0;
    if (steps) return steps == SOME_ARE_HELD ? EARLY : COMPLETE; /* they may come back */
    const Ring *ring = search->handle->ring;
    bool counts = !(walk->is_broken && may_have_holes(ring)); /* what a removal costs is not missed */
    if (walk->verdict == NEVER && walk->alike_to > id && is_in_order)
        idmap_put(&search->never, links.episode, 2 * walk->alike_to + counts);
    return pass_over(search->handle, id, counts * (ring->back_pressure == FOR_EPISODES ? walk->count : 1));
}

/* Adds the slot's window to those found if it can be taken. True if the ticket needs another look later. */
static inline bool examine(Search *search, u64 ticket) {
    const Ring *ring = search->handle->ring;
    Row *row = row_of(ring, ticket);
    bool may_come;
    u64 id = stamp_under(ring, ticket, &search->settled, &may_come);
    if (!is_id(id) || id > ticket || is_claimed_by(ring, row, search->handle->consumer)) return may_come;
    /* Relaxed: only damage keeps the tag wrong, and such a row could never be marked. */
    if (LOAD(*mark_of(ring, row, search->handle->consumer), relaxed) >> 32 != tag_of(ring, id)) return true;
    const Filter *filter = search->finding->filter;
    if (filter && is_step(ring, row) && !filter_passes(filter, row, id)) {
        /* Relaxed: only for messages. Reading first keeps the cache line shared. */
        if (!LOAD(ring->control->leaves_rows, relaxed)) STORE(ring->control->leaves_rows, 1, relaxed);
        return may_come || !fails_until_edited(filter, row, id);
    }
    Verdict verdict = ring->episodic ? judge_window(search, row, id, id == ticket) : COMPLETE;
    if (verdict == COMPLETE) search->finding->ids[search->finding->found++] = id;
    return verdict != NEVER || may_come;
}

static int by_value(const void *a, const void *b) {
    return (*(const u64 *)a > *(const u64 *)b) - (*(const u64 *)a < *(const u64 *)b);
}

/* Returns how many differ. */
static size_t sort_unique(u64 *values, size_t count) {
    size_t kept = 1;
    while (kept < count && values[kept - 1] < values[kept]) kept++;
    if (kept >= count) return count;
    qsort(values, count, sizeof *values, by_value);
    for (size_t at = kept = 1; at < count; at++)
        if (values[at] != values[kept - 1]) values[kept++] = values[at];
    return kept;
}

static void close_up(Taker *taker) {
    taker->pending.count -= taker->dropped;
    memmove(taker->pending.items, taker->pending.items + taker->dropped, taker->pending.count * sizeof(u64));
    taker->dropped = 0;
}

static void put_in_order(Taker *taker) {
    if (taker->dropped) close_up(taker);
    taker->pending.count = sort_unique(taker->pending.items, taker->pending.count);
}

/* Moves the tip on, and says whether its episode is still unfinished. */
static bool follow_episode(const Ring *ring, u64 *tip) {
    for (LinkValues links; read_links(row_of(ring, *tip), *tip, &links); *tip = successor_in(links.next)) {
        if (links.next & (OPEN | LAST)) return !(links.next & LAST);
        u64 next = successor_in(links.next);
        if (next <= *tip || !holds(row_of(ring, next), next)) break;
    }
    return false;
}

/* Puts the anchors of the episodes that have ended among the pending tickets, as far back as their links lead. */
static bool reopen_finished(const Ring *ring, Taker *taker, const Window *window, bool *met_a_hole) {
    IdMap *tips = &taker->tips;
    size_t finished = 0;
    for (IdEntry *entry = tips->entries; tips->count && entry < tips->entries + tips->room; entry++) {
        if (!entry->id || follow_episode(ring, &entry->value)) continue;
        LinkValues links;
        bool has_reached_start = false;
        for (u64 id = entry->value; read_links(row_of(ring, id), id, &links) && links.episode == entry->id;) {
            has_reached_start = id == entry->id;
            if (id < taker->next && is_on_stride(links.step, window->stride) &&
                !APPEND(taker->pending, latest_ticket(ring, id, taker->next)))
                return false;
            id = links.previous < id ? links.previous : 0;
        }
        *met_a_hole |= !has_reached_start && may_have_holes(ring);
        entry->value = 0;
        finished++;
    }
    if (!finished) return true;
    put_in_order(taker);
    IdMap open = {0};
    for (IdEntry *entry = tips->entries; entry < tips->entries + tips->room; entry++)
        if (entry->value) idmap_put(&open, entry->id, entry->value);
    idmap_clear(tips);
    *tips = open;
    return !open.has_failed;
}

/* Every ticket from this one on gets a fresh look. It is not after the first step of any episode that has a tip. */
static void go_back_to(Taker *taker, u64 ticket) {
    if (ticket >= taker->next) return;
    taker->next = ticket;
    while (taker->pending.count > taker->dropped && taker->pending.items[taker->pending.count - 1] >= ticket)
        taker->pending.count--;
    idmap_clear(&taker->tips);
}

static u64 oldest_episode_in(const IdMap *tips) {
    u64 oldest = UINT64_MAX;
    for (size_t at = 0; tips->count && at < tips->room; at++)
        if (tips->entries[at].id) oldest = MIN(oldest, tips->entries[at].id);
    return oldest;
}

typedef struct {
    const Ring *ring;
    Taker *taker;
    bool has_failed;
} Reopening;

static void reopen_slot(void *context, u64 slot) {
    Reopening *reopening = context;
    Taker *taker = reopening->taker;
    if (taker->next > reopening->ring->capacity)
        reopening->has_failed |= !APPEND(taker->pending, latest_ticket(reopening->ring, slot, taker->next));
}

/* Puts the rows that may have come to pass the filter among the pending tickets. */
static bool reopen_edited(const Ring *ring, Taker *taker, const Filter *filter) {
    Reopening reopening = {ring, taker, false};
    size_t count = taker->pending.count;
    bool has_kept_up = edits_since(ring, &taker->edits_heard, filter->kinds, reopen_slot, &reopening);
    if (taker->pending.count > count) put_in_order(taker);
    if (!has_kept_up) go_back_to(taker, 0);
    return !reopening.has_failed;
}

static bool begin_search(Handle *handle, Taker *taker, Finding *finding) {
    Control *control = handle->ring->control;
    if (!LOAD(handle->seat->takes, relaxed)) STORE(handle->seat->takes, 1, relaxed); /* see pace_reader */
    u64 returns = LOAD(control->returns, acquire); /* pairs with whoever returns rows */
    if (taker->returns != returns) taker_close(taker), taker->returns = returns;
    finding->head = atomic_load(&control->head);
    finding->cursor = finding->head - ring_span(handle->ring, finding->head);
    finding->found = 0;
    if (finding->filter && !reopen_edited(handle->ring, taker, finding->filter)) return false;
    u64 oldest_open = oldest_episode_in(&taker->tips);
    bool met_a_hole = false;
    if (!reopen_finished(handle->ring, taker, &finding->plan->window, &met_a_hole)) return false;
    /* The way back from a tip may have been broken, before that call or during it. */
    if (!edits_since(handle->ring, &taker->removals_heard, REMOVALS, NULL, NULL) || met_a_hole)
        go_back_to(taker, oldest_open);
    return true;
}

static inline bool goes_on(Search *search, Effort *effort) {
    u64 work = 1 + search->walker.hops + search->walker.outlines->hops;
    search->walker.hops = search->walker.outlines->hops = 0;
    return search->finding->found < search->finding->wanted && !is_spent(effort, work);
}

static Status search_on(Search *search, Taker *taker, Effort *effort) {
    const Ring *ring = search->handle->ring;
    Finding *finding = search->finding;
    /* A ticket that has been lapped is dropped: its slot comes up again under the later one. */
    u64 oldest = finding->head - ring_span(ring, finding->head), *pending = taker->pending.items;
    size_t first = taker->dropped, kept = first, at = first;
    for (; at < taker->pending.count && pending[at] < finding->cursor; at++)
        if (pending[at] >= oldest) pending[kept++] = pending[at];
    for (; at < taker->pending.count && goes_on(search, effort); at++) {
        finding->cursor = pending[at] + 1;
        if (examine(search, pending[at])) pending[kept++] = pending[at];
    }
    /* Those that were kept move up to the rest, which may be far more. */
    size_t left = taker->pending.count - at;
    if (kept < at) memmove(pending + (taker->dropped += at - kept), pending + first, (kept - first) * sizeof *pending);
    if (2 * taker->dropped > taker->pending.count) close_up(taker);

    for (taker->next = MAX(taker->next, oldest); !left && taker->next < finding->head && goes_on(search, effort);) {
        __builtin_prefetch(row_of(ring, taker->next + 8));
        if (examine(search, taker->next) && !APPEND(taker->pending, taker->next)) return NO_MEMORY;
        finding->cursor = ++taker->next;
    }
    return finding->found == finding->wanted || (!left && taker->next >= finding->head) ? OK : AGAIN;
}

static Lack lack_of(const Finding *finding) {
    u64 windows = finding->least - finding->found;
    if (!finding->plan->window.to_end) return (Lack){ARRIVALS, windows};
    return (Lack){ENDINGS, finding->plan->window.stride == FIRST_STEP_ONLY ? windows : 1};
}

Status take_find(Handle *handle, Taker *taker, Finding *finding, Effort *effort) {
    Ring *ring = handle->ring;
    u64 added = pace_added(ring);
    Search search;
    search.handle = handle, search.finding = finding, search.early = search.never = (IdMap){0}, search.settled = 0;
    walker_open(&search.walker, ring, &taker->outlines);
    Status status = finding->head || begin_search(handle, taker, finding) ? OK : NO_MEMORY;
    search.walker.tips = taker->tips;
    /* It needs no returns, but tracing for them shows whether each step has its annotations. */
    taker->outlines.plan = finding->plan->window.needed_count ? finding->plan : NULL;
    if (status == OK) status = search_on(&search, taker, effort);
    if (has_walker_failed(&search.walker) || search.early.has_failed) status = NO_MEMORY;
    taker->tips = search.walker.tips;
    search.walker.tips = (IdMap){0};
    idmap_clear(&search.early);
    idmap_clear(&search.never);
    walker_close(&search.walker);
    if (status == NO_MEMORY) taker_close(taker);
    if (status != OK) return status;

    if (finding->found < finding->wanted && ring->back_pressure && /* see write/room.c */
        atomic_exchange(&ring->control->starved_at[handle->consumer], finding->head) != finding->head)
        bell_ring(&ring->control->bells[USES]);
    if (finding->found < MAX(finding->least, 1) && is_paced(ring)) pace_ask_for_more(ring, added);
    finding->found = sort_unique(finding->ids, finding->found); /* a row may have outlived its lap */
    finding->head = 0;
    if (finding->found >= finding->least) return OK;
    effort->lack = lack_of(finding);
    return ALL_TAKEN;
}
