/* One buffer, in shared memory or in a folder, and the small reads that everything else builds on. docs/guarantees.md
 * tells the whole story. */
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

/* Each returns the length of what it made. Packing cannot fail, and needs no more than packed_room. */
typedef struct Codec {
    int (*pack)(const struct Codec *codec, const char *from, char *to, int size, int room);
    int (*unpack)(const struct Codec *codec, const char *from, char *to, int length, int size);
} Codec;

/* In a folder, large values lie apart from the rows, in a record for each slot. */
typedef struct {
    const char *rows, *records;
    size_t row_size, record_size;
} Apart;

typedef struct Column {
    size_t size, offset; /* in the row, in its record if it lies apart, or in that of the annotations */
    size_t flat_offset;  /* in a row that has nothing apart, as those of a checkpoint have not */
    const Apart *apart;  /* null if it lies in the row */
    const Codec *codec;  /* if it is packed */
    size_t item_size;    /* 0 unless its values vary in length. Then `size` is that of a Packed. */
    bool has_next, packed;
    /* Where learners write its values: an annotation's is itself, and a mutable field has one for the purpose. */
    const struct Column *annotation;
} Column;

static inline bool is_in_arena(const Column *column) { return column->packed || column->item_size; }

static inline size_t size_in_row(const Column *column) { return column->packed ? sizeof(Packed) : column->size; }

static inline const char *value_in(const Row *row, const Column *column) {
    const Apart *apart = column->apart;
    if (!apart) return (const char *)row + column->offset;
    size_t slot = (size_t)((const char *)row - apart->rows) / apart->row_size;
    return apart->records + slot * apart->record_size + column->offset;
}

/* Where a ring lies. One in shared memory has only its segment; one in a folder keeps just the index there. */
typedef enum { SEGMENT, STATE_FILE, ROWS_FILE, VALUES_FILE, AREA_COUNT } AreaName;
typedef struct {
    char *base; /* null is enough to learn the size */
    size_t size;
} Area;

/* One process's view of a buffer. Nothing in it is read from the segment, so no damage there can widen it. */
typedef struct {
    u64 capacity, min_size, budget;
    double samples_per_insert, tolerance; /* 0 without a rate limit */
    bool episodic;                        /* then the last two columns are terminated and truncated */
    bool reservoir, on_disk;
    BackPressure back_pressure;
    bool keeps_newest;   /* never evict the newest row */
    u64 rehearsed_limit; /* if not 0, nobody reads it: it refuses rows as a ring with this limit would, and stows none
                          */
    int column_count, annotation_count, tree_count, consumer_count;
    int mutable_count; /* so many of the annotations, the last, are the new values of mutable fields */
    Column *columns, *annotations;
    Tree trees[MAX_TREES];
    Area areas[AREA_COUNT];

    /* Set by ring_lay_out, as are the areas' sizes. */
    u64 reciprocal;
    bool has_next, has_packed, has_varying;
    u64 chunk_count, arena_size, most_row_bytes; /* the last is of a row's values in the arena */
    size_t priority_offset, mark_offset, header_size, row_size, annotation_size;
    size_t flat_size, checksum_offset; /* of a row: see Column.flat_offset and checksum.h */
    Control *control;
    Seat *seats;
    Eviction *evictions;
    Dirty dirty;
    char *rows, *annotation_records, *arena;
    Word *owners;
    Apart apart;

    int values_fd;     /* of a folder */
    int fd;            /* holds no locks, so it can probe everybody's */
    Presence presence; /* holds the locks of this process's handles */
    Semaphore *semaphore;
} Ring;

/* Works out every size and address from the settings and the areas' bases. */
void ring_lay_out(Ring *ring);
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
