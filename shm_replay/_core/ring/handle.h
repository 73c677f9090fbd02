/* A writer's or reader's identity in a buffer. */
#pragma once

#include "ring/ring.h"

typedef struct {
    Ring *ring;
    Seat *seat;
    u64 number;        /* never reused */
    int consumer;      /* whose marks it sets; 0 in a ring that has none */
    bool acknowledges; /* it holds the rows that it takes until then */
} Handle;

Status handle_open(Handle *handle, Ring *ring, u32 role);
void handle_close(Handle *handle);
/* Takes seat `index` from `holder`, who is nobody (0) or dead. AGAIN if somebody else was first. */
Status handle_take_seat(Handle *handle, Ring *ring, u32 index, u64 holder);

static inline Seat *seat_of(const Ring *ring, u64 number) { return &ring->seats[number % MAX_SEATS]; }
static inline bool is_alive(const Ring *ring, u64 number) { return is_present(ring->fd, number & VALUE_BITS); }

static inline u32 seats_used(const Ring *ring) {
    u32 used = LOAD(ring->control->seats_used, acquire); /* pairs with the swap in handle_take_seat */
    return MIN(used, (u32)MAX_SEATS);
}

/* A folder outlives its run, and the next must not meet a write of this one. So nobody changes its rows outside a call,
 * and none begins once it is closed. Sequentially consistent, and pairs with whoever closes it and then looks at the
 * seats: we see it closed, or they see us. A seat that was just taken is in a call. */
static inline bool call_begin(Handle *handle) {
    if (!handle->ring->on_disk) return true;
    atomic_store(&handle->seat->in_call, 1);
    FAULT_POINT("call");
    return !atomic_load(&handle->ring->control->closed) || (atomic_store(&handle->seat->in_call, 0), false);
}

/* Release: who sees this sees all that the call wrote. */
static inline void call_end(Handle *handle) {
    if (handle->ring->on_disk) STORE(handle->seat->in_call, 0, release);
}

/* The pid of a live process that is in a call, or 0. */
u32 caller_in(const Ring *ring);

/* Relaxed, and no read-modify-write: a seat has one writer, and these only feed statistics. */
static inline void count(Handle *handle, int counter, u64 amount) {
    STORE(handle->seat->counts[counter], LOAD(handle->seat->counts[counter], relaxed) + amount, relaxed);
}

/* See GAUGES in seat.h. */
static inline u64 gauge_of(const Seat *seat, int gauge) { return LOAD(seat->gauges[gauge], relaxed); }
static inline void show(Handle *handle, int gauge, u64 value) { STORE(handle->seat->gauges[gauge], value, relaxed); }

/* Seen by a reaper because every shared change that follows is a sequentially consistent swap. */
static inline void work_on(Handle *handle, u64 slot) { STORE(handle->seat->working, slot + 1, relaxed); }
/* Release: an audit that reads 0 also sees the finished work. */
static inline void work_done(Handle *handle) { STORE(handle->seat->working, 0, release); }
