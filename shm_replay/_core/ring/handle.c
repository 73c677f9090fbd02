#include "ring/handle.h"

#include "recover/reap.h"
#include "ring/marks.h"

Status handle_take_seat(Handle *handle, Ring *ring, u32 index, u64 holder) {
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
    STORE(seat->pid, own_pid(), relaxed);
    *handle = (Handle){.ring = ring, .seat = seat, .number = number};
    show(handle, WAITS_FOR, 0);
    show(handle, WAITING_SINCE, 0);
    show(handle, FETCHED, 0);
    return call_begin(handle) ? OK : (presence_drop(&ring->presence, number), CLOSED);
}

u32 caller_in(const Ring *ring) {
    /* Every seat, as `seats_used` is outside the order that call_begin relies on. */
    for (Seat *seat = ring->seats; seat < ring->seats + MAX_SEATS; seat++)
        if (atomic_load(&seat->in_call) && is_alive(ring, atomic_load(&seat->number)))
            return MAX(LOAD(seat->pid, relaxed), 1);
    return 0;
}

Status handle_open(Handle *handle, Ring *ring, u32 role) {
    reap_the_dead(ring, &(Effort){.may_take_long = true});
    for (u32 index = 0; index < MAX_SEATS; index++) {
        if (LOAD(ring->seats[index].number, relaxed)) continue;
        Status status = handle_take_seat(handle, ring, index, 0);
        if (status == OK) STORE(handle->seat->role, role, relaxed);
        if (status != AGAIN) return status;
    }
    return NO_SEAT;
}

/* The word stays non-zero until the takers have been told, so that an heir tells them if we die first. */
static void return_held_rows(Handle *handle) {
    Control *control = handle->ring->control;
    if (!LOAD(handle->seat->holder, relaxed)) return;
    atomic_store(&handle->seat->holder, NO_LONGER_HOLDS);
    FAULT_POINT("return");
    atomic_fetch_add(&control->returns, 1); /* pairs with begin_search: who hears of it sees the store above */
    STORE(handle->seat->holder, 0, relaxed);
    rouse_learners(control);
}

void handle_close(Handle *handle) {
    return_held_rows(handle);
    STORE(handle->seat->oldest_open, 0, relaxed);
    STORE(handle->seat->tickets_to, 0, relaxed);
    STORE(handle->seat->takes, 0, relaxed);
    call_end(handle);
    STORE(handle->seat->number, 0, release); /* hands the seat's sums to the next handle_take_seat */
    presence_drop(&handle->ring->presence, handle->number);
}
