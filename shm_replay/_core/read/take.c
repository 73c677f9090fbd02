#include "read/take.h"

#include "index/lock.h"
#include "write/room.h"

/* The tag keeps the mark off the slot's next row. False if the row is gone, or was like that already. */
static bool set_mark(const Ring *ring, u64 id, bool taken) {
    Word *hits = &row_of(ring, id)->hits;
    u64 seen = LOAD(*hits, relaxed);
    /* The swap also releases our copy of the row to the writer whom the mark lets evict it. */
    while (seen >> 32 == tag_of(ring, id) && !!(seen & TAKEN) != taken)
        if (SWAP_IF(*hits, seen, seen ^ TAKEN)) return true;
    return false;
}

/* A window stands for its anchor and the steps up to the next anchor: for all of an episode. */
static size_t end_of_own_steps(const Walk *walk, const Window *window) {
    return window->before + MIN(walk->end - window->before, window->stride);
}

static bool has_taken_step(const Walk *walk, const Window *window) {
    for (size_t position = window->before; position < end_of_own_steps(walk, window); position++)
        if (is_taken(walk->stops[walk->steps[position]].row)) return true;
    return false;
}

typedef struct {
    Handle *handle;
    const Window *window;
    Walk walk;
    u64 *ids;
    size_t found;
} Search;

/* Adds the slot's window to those found if it can be taken. True if the ticket needs another look later. */
static bool examine(Search *search, u64 ticket) {
    const Ring *ring = search->handle->ring;
    Row *row = row_of(ring, ticket);
    u64 id = LOAD(row->stamp, acquire); /* pairs with slot_publish */
    if (is_id(id) && id > ticket) return false;
    bool may_come = id != ticket && ticket >= LOAD(ring->control->first_ticket, relaxed);
    if (!is_id(id) || is_taken(row) || !is_step(ring, row)) return may_come;
    if (!ring->episodic ||
        (walk_window(&search->walk, search->window, id) && !has_taken_step(&search->walk, search->window))) {
        search->ids[search->found++] = id;
        return true;
    }
    if (search->walk.is_early) return true;
    /* This window will never be whole, and must not hold the writers up for ever. */
    bool is_anchor = (LOAD(links_of(row)->step, relaxed) & VALUE_BITS) % search->window->stride == 0;
    /* But the windows of earlier steps may need the row, so it goes only after them. */
    u64 previous = LOAD(links_of(row)->previous, relaxed);
    if (ring->back_pressure == FOR_STEPS && holds(row_of(ring, previous), previous) &&
        is_awaited(ring, row_of(ring, previous)))
        return true;
    if (ring->back_pressure && is_anchor && !search->walk.out_of_memory && set_mark(ring, id, true))
        count(search->handle, MISSED, 1);
    return may_come;
}

static bool keep_pending(Taker *taker, u64 ticket) {
    if (taker->count == taker->room) {
        u64 *grown = realloc(taker->pending, (2 * taker->room + 256) * sizeof *grown);
        if (!grown) return false;
        taker->pending = grown;
        taker->room = 2 * taker->room + 256;
    }
    taker->pending[taker->count++] = ticket;
    return true;
}

static int by_id(const void *a, const void *b) {
    return (*(const u64 *)a > *(const u64 *)b) - (*(const u64 *)a < *(const u64 *)b);
}

Status take_find(Handle *handle, Taker *taker, const Window *window, u64 *ids, size_t *total, size_t least,
                 u64 head_start) {
    Ring *ring = handle->ring;
    u64 head = atomic_load(&ring->control->head), span = ring_span(ring, head), oldest = head - span;
    u64 start = oldest + MIN(head_start, span / 2);
    Search search = {.handle = handle, .window = window, .walk.ring = ring, .ids = ids};
    u64 returns = LOAD(ring->control->returns, acquire); /* pairs with take_undo */
    if (taker->returns != returns) *taker = (Taker){.pending = taker->pending, .room = taker->room, .returns = returns};

    /* A ticket that has been lapped is dropped: its slot comes up again under the later one. */
    size_t kept = 0;
    for (size_t at = 0; at < taker->count; at++) {
        u64 ticket = taker->pending[at];
        if (ticket >= oldest && (ticket < start || search.found == *total || examine(&search, ticket)))
            taker->pending[kept++] = ticket;
    }
    taker->count = kept;
    for (taker->next = MAX(taker->next, oldest); taker->next < head && search.found < *total; taker->next++) {
        __builtin_prefetch(row_of(ring, taker->next + 8));
        if ((taker->next < start || examine(&search, taker->next)) && !keep_pending(taker, taker->next)) {
            search.walk.out_of_memory = true;
            break;
        }
    }
    walk_free(&search.walk);
    if (search.walk.out_of_memory) return NO_MEMORY;
    if (search.found < *total && ring->back_pressure) STORE(ring->control->starved_at, head, relaxed); /* see room.c */
    if (search.found < least) return head_start ? take_find(handle, taker, window, ids, total, least, 0) : NO_WINDOW;

    for (size_t at = 1; at < search.found; at++)
        if (ids[at] < ids[at - 1]) qsort(ids, search.found, sizeof *ids, by_id); /* a row outlived its lap */
    *total = search.found;
    return OK;
}

/* The anchor's mark decides, so it is set first and cleared last: others never see just the later ones. */
static bool set_marks(Handle *handle, Walk *walk, const Window *window, u64 id, bool taken) {
    /* Walk first: once the anchor is marked, writers may evict the steps after it. */
    bool has_more = window->stride > 1 && walk_window(walk, window, id);
    size_t steps = has_more ? end_of_own_steps(walk, window) - window->before : 1;
    if (taken && !set_mark(handle->ring, id, true)) return false;
    FAULT_POINT("take");
    for (size_t step = 1; step < steps; step++)
        set_mark(handle->ring, walk->stops[walk->steps[window->before + step]].id, taken);
    if (!taken && !set_mark(handle->ring, id, false)) return false;
    count(handle, TAKEN_STEPS, taken ? steps : -steps);
    return true;
}

Status take_mark(Handle *handle, const Window *window, const u64 *ids, size_t total, bool patient, bool *won,
                 bool *contested) {
    const Ring *ring = handle->ring;
    Status status = lock_acquire(handle, patient);
    if (status != OK) return status;
    Walk walk = {.ring = ring};
    *contested = false;
    for (size_t at = 0; at < total && !*contested; at++) {
        Row *row = row_of(ring, ids[at]);
        /* Under back-pressure, a row that is gone was taken. */
        *contested = holds(row, ids[at]) ? is_taken(row) : ring->back_pressure != NO_BACK_PRESSURE;
        if (window->stride > 1 && walk_window(&walk, window, ids[at])) *contested |= has_taken_step(&walk, window);
    }
    for (size_t at = 0; at < total; at++) won[at] = !*contested && set_marks(handle, &walk, window, ids[at], true);
    lock_release(handle);
    walk_free(&walk);
    return OK;
}

void take_undo(Handle *handle, const Window *window, const u64 *ids, size_t total) {
    Walk walk = {.ring = handle->ring};
    for (size_t at = 0; at < total; at++) set_marks(handle, &walk, window, ids[at], false);
    atomic_fetch_add(&handle->ring->control->returns, 1); /* every taker has to look again; pairs with take_find */
    walk_free(&walk);
}
