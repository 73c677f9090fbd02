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
