#include "ring/handle.h"

#include <unistd.h>

#include "index/dirty.h"
#include "ring/slot.h"
#include "ring/stream.h"

/* Takes seat `index` from `holder`, who is nobody (0) or dead. */
static Status take_seat(Handle *handle, Ring *ring, u32 index, u64 holder) {
    Control *control = ring->control;
    u64 number = ((atomic_fetch_add(&control->serials, 1) + 1) << SEAT_BITS | index) & VALUE_BITS;
    /* The lock comes first, so that a number is never seen before its owner looks alive. */
    int held = presence_hold(&ring->presence, ring->fd, number);
    if (held <= 0) return held ? OS_ERROR : AGAIN;

    u32 used = LOAD(control->seats_used, relaxed);
    while (used <= index && !SWAP_IF(control->seats_used, used, index + 1)) continue;
    Seat *seat = &ring->seats[index];
    if (!SWAP_IF(seat->number, holder, number)) { /* pairs with the store in handle_close */
        presence_drop(&ring->presence, number);
        return AGAIN;
    }
    STORE(seat->pid, (u32)getpid(), relaxed);
    *handle = (Handle){.ring = ring, .seat = seat, .number = number};
    show(handle, WAITS_FOR, 0);
    show(handle, WAITING_SINCE, 0);
    show(handle, FETCHED, 0);
    return OK;
}

/* Every word that names this seat was left by a dead holder. Each step may be repeated, should we die too. */
static void settle(Handle *heir) {
    Ring *ring = heir->ring;
    u64 working = LOAD(heir->seat->working, acquire); /* pairs with work_done */
    if (working) {
        u64 slot = (working - 1) % ring->capacity;
        u64 stamp = LOAD(row_at(ring, slot)->stamp, acquire); /* pairs with slot_take and slot_publish */
        if (stamp & BUSY && seat_of(ring, stamp) == heir->seat) slot_vacate(heir, slot, stamp);
        if (ring->episodic) stream_finish_link(heir, slot);
        FAULT_POINT("reap");
        /* It may have published rows without marking them, or marked only the lower levels. */
        dirty_mark(ring, 0, ring->capacity);
    }
    if (ring->episodic && LOAD(heir->seat->role, relaxed) != READING) stream_end_abandoned(heir);
    work_done(heir);
}

void reap_the_dead(Ring *ring) {
    for (u32 index = 0, used = seats_used(ring); index < used; index++) {
        u64 holder = LOAD(ring->seats[index].number, acquire); /* pairs with the swap in take_seat */
        Handle heir;
        if (!holder || is_alive(ring, holder)) continue;
        u32 pid = LOAD(ring->seats[index].pid, relaxed); /* only for watchers, as is the role */
        if (take_seat(&heir, ring, index, holder) != OK) continue;
        show(&heir, DEAD_PID, pid);
        show(&heir, DEAD_ROLE, LOAD(heir.seat->role, relaxed));
        show(&heir, DIED_AT, milliseconds());
        settle(&heir);
        handle_close(&heir);
    }
}

Status handle_open(Handle *handle, Ring *ring, u32 role) {
    reap_the_dead(ring);
    for (u32 index = 0; index < MAX_SEATS; index++) {
        if (LOAD(ring->seats[index].number, relaxed)) continue;
        Status status = take_seat(handle, ring, index, 0);
        if (status == OK) STORE(handle->seat->role, role, relaxed);
        if (status != AGAIN) return status;
    }
    return NO_SEAT;
}

void handle_close(Handle *handle) {
    STORE(handle->seat->number, 0, release); /* hands the seat's sums to the next take_seat */
    presence_drop(&handle->ring->presence, handle->number);
}
