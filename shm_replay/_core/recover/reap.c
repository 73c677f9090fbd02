#include "recover/reap.h"

#include "index/dirty.h"
#include "ring/edits.h"
#include "ring/slot.h"
#include "ring/stream.h"
#include "ring/tickets.h"
#include "write/budget.h"

enum { SLOTS_AT_ONCE = 4096 };

/* Relaxed, where nothing else is said: the kernel orders a death before the probe that finds it. */

/* Every word that names this seat was left by a dead holder. Each step may be repeated, should we die too. */
static void finish_write(Handle *heir) {
    Ring *ring = heir->ring;
    Seat *seat = heir->seat;
    u64 working = LOAD(seat->working, relaxed);
    if (working) {
        u64 slot = (working - 1) % ring->capacity;
        u64 stamp = LOAD(row_at(ring, slot)->stamp, acquire); /* pairs with slot_take and slot_publish */
        if (stamp & BUSY && seat_of(ring, stamp) == seat) slot_vacate(heir, slot, stamp);
        if (ring->episodic) stream_finish_link(heir, slot);
        FAULT_POINT("reap");
        dirty_mark(ring, slot, 1);
    }
    /* It may have published rows without marking them, or marked only the lower levels. */
    u64 from = LOAD(seat->tickets_from, relaxed), to = LOAD(seat->tickets_to, relaxed);
    if (from && from < to) dirty_mark_tickets(ring, from, to);
    budget_drop(heir);
    tickets_drop(heir);
    work_done(heir);
}

static bool inherit(Handle *heir, Ring *ring, u32 index) {
    Seat *seat = &ring->seats[index];
    u64 holder = LOAD(seat->number, acquire); /* pairs with the swap in handle_take_seat */
    if (!holder || is_alive(ring, holder)) return false;
    u32 pid = LOAD(seat->pid, relaxed); /* only for watchers, as is the role */
    if (handle_take_seat(heir, ring, index, holder) != OK) return false;
    STORE(seat->pid, pid, relaxed);
    show(heir, DEAD_PID, pid);
    show(heir, DEAD_ROLE, LOAD(seat->role, relaxed));
    show(heir, DIED_AT, milliseconds());
    return true;
}

/* The tickets from this one to Seat.tickets_to name the slots of all its open links. UINT64_MAX if it has none. */
static u64 first_to_search(const Handle *heir) {
    u64 from = LOAD(heir->seat->oldest_open, relaxed), to = LOAD(heir->seat->tickets_to, relaxed);
    return !from || from >= to ? UINT64_MAX : to - MIN(to - from, heir->ring->capacity);
}

/* One sweep serves all the dead, however their stretches overlap. How far it has got is kept in their seats. */
static bool end_streams(Handle *heirs, size_t count, Effort *effort) {
    for (;;) {
        Handle *first = heirs;
        for (Handle *heir = heirs; heir < heirs + count; heir++)
            if (first_to_search(heir) < first_to_search(first)) first = heir;
        u64 from = first_to_search(first);
        if (from == UINT64_MAX) return true;
        if (is_spent(effort, 0)) return false;
        u64 to = from + MIN(LOAD(first->seat->tickets_to, relaxed) - from, (u64)SLOTS_AT_ONCE);
        stream_end_abandoned(heirs, count, from, to);
        FAULT_POINT("sweep");
        for (Handle *heir = heirs; heir < heirs + count; heir++)
            if (first_to_search(heir) < to) STORE(heir->seat->oldest_open, to, relaxed);
        effort->work += to - from;
    }
}

bool reap_the_dead(Ring *ring, Effort *effort) {
    Handle heirs[MAX_SEATS];
    size_t count = 0;
    for (u32 index = 0, used = seats_used(ring); index < used; index++)
        if (inherit(&heirs[count], ring, index)) finish_write(&heirs[count++]);
    bool is_done = !count || end_streams(heirs, count, effort);
    for (Handle *heir = heirs; heir < heirs + count; heir++)
        if (first_to_search(heir) == UINT64_MAX)
            handle_close(heir);
        else
            presence_drop(&ring->presence, heir->number);
    if (count) edits_end_for_the_dead(ring);
    if (count) rouse_learners(ring->control), bell_ring(&ring->control->bells[USES]);
    return is_done;
}
