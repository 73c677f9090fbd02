/* One buffer in shared memory, and the small reads that everything else builds on. docs/guarantees.md tells the whole
 * story. */
#pragma once

#include "index/nodes.h"
#include "os/presence.h"
#include "os/sleeping.h"
#include "ring/control.h"
#include "ring/row.h"
#include "ring/seat.h"

#define MAX_CAPACITY ((u64)1 << 31)

/* The hit counts of the rows last evicted. Tails are not logged and can be every other row, hence the size. */
enum { EVICTION_LOG = 2048 };
typedef struct {
    Word order, hits;
} Eviction;

typedef enum { NO_BACK_PRESSURE, FOR_STEPS, FOR_EPISODES } BackPressure;

/* What a row holds in place of a value that lies in the arena: see chunks.h. */
typedef struct {
    u64 first, length;
} Packed;

typedef struct Column {
    size_t size, offset; /* for an annotation, the offset is within its row's record */
    size_t item_size;    /* 0 unless its values vary in length. Then `size` is that of a Packed. */
    bool has_next, packed;
    /* Where learners write its values: an annotation's is itself, and a mutable field has one for the purpose. */
    const struct Column *annotation;
} Column;

static inline bool is_in_arena(const Column *column) { return column->packed || column->item_size; }

/* One process's view of a buffer. Nothing in it is read from the segment, so no damage there can widen it. */
typedef struct {
    u64 capacity, min_size, budget;
    double samples_per_insert, tolerance; /* 0 without a rate limit */
    bool episodic;                        /* then the last two columns are terminated and truncated */
    bool reservoir;
    BackPressure back_pressure;
    bool keeps_newest;   /* never evict the newest row */
    u64 rehearsed_limit; /* if not 0, nobody reads it: it refuses rows as a ring with this limit would, and stows none
                          */
    int column_count, annotation_count, tree_count, consumer_count;
    int mutable_count; /* so many of the annotations, the last, are the new values of mutable fields */
    Column *columns, *annotations;
    Tree trees[MAX_TREES];
    int (*compress)(const char *from, char *to, int size, int room);
    int (*decompress)(const char *from, char *to, int size, int room);

    /* Set by ring_lay_out. */
    u64 reciprocal;
    bool has_next, has_packed, has_varying;
    u64 chunk_count, arena_size, most_row_bytes; /* the last is of a row's values in the arena */
    size_t priority_offset, mark_offset, header_size, row_size, annotation_size, size;
    Control *control;
    Seat *seats;
    Eviction *evictions;
    Dirty dirty;
    char *rows, *annotation_records, *arena;
    Word *owners;

    int fd;            /* holds no locks, so it can probe everybody's */
    Presence presence; /* holds the locks of this process's handles */
    Semaphore *semaphore;
} Ring;

/* Works out every size and address from the settings. A null `base` is enough to learn the size. */
void ring_lay_out(Ring *ring, char *base);
/* Prepares zeroed memory. Ids start at `capacity`, so a zero is never an id, and a slot number is none either. */
void ring_format(Ring *ring);

static inline u64 lap_of(const Ring *ring, u64 id) {
    u64 lap = high_product(id, ring->reciprocal); /* at most one too low, and far cheaper than dividing */
    return lap + (id - lap * ring->capacity >= ring->capacity);
}

static inline u64 slot_of(const Ring *ring, u64 id) { return id - lap_of(ring, id) * ring->capacity; }
/* Tells a slot's rows apart; never 0. */
static inline u32 tag_of(const Ring *ring, u64 id) { return (u32)lap_of(ring, id) | 1u << 31; }
static inline Row *row_at(const Ring *ring, u64 slot) { return (Row *)(ring->rows + slot * ring->row_size); }
static inline Row *row_of(const Ring *ring, u64 id) { return row_at(ring, slot_of(ring, id)); }

static inline Word *priorities_of(const Ring *ring, Row *row) { return (Word *)((char *)row + ring->priority_offset); }

static inline bool is_step(const Ring *ring, Row *row) {
    return !ring->episodic || !(LOAD(links_of(row)->step, relaxed) & TAIL);
}

/* How many of the tickets before `head` can name a stored row. */
static inline u64 ring_span(const Ring *ring, u64 head) {
    return MIN(head - LOAD(ring->control->origin, relaxed), ring->capacity);
}

/* From there on, the processor sees for itself where a copy is going. */
static inline size_t prefetched_size(const Ring *ring) { return MIN(ring->row_size, 512); }
static inline void prefetch_row(const Ring *ring, const Row *row) { prefetch_bytes(row, prefetched_size(ring)); }
