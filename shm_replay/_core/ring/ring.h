/* The layout of one buffer in shared memory, and the small reads that everything else builds on.
 * Only bind/ knows of Python. docs/guarantees.md tells the whole story. */
#pragma once

#include <semaphore.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "os/presence.h"

typedef uint64_t u64;
typedef uint32_t u32;
typedef _Atomic u64 Word;

#define LOAD(place, order) atomic_load_explicit(&(place), memory_order_##order)
#define STORE(place, value, order) atomic_store_explicit(&(place), value, memory_order_##order)
#define FENCE(order) atomic_thread_fence(memory_order_##order)
/* Sequentially consistent. On failure, `expected` receives the value found. */
#define SWAP_IF(place, expected, value) atomic_compare_exchange_strong(&(place), &(expected), value)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Named places between the steps of a protocol, at which a test build can kill or stop itself. */
#ifdef SHM_REPLAY_FAULTS
void fault_point(const char *name);
#define FAULT_POINT(name) fault_point(name)
#else
#define FAULT_POINT(name) ((void)0)
#endif

enum { SEAT_BITS = 10, MAX_SEATS = 1 << SEAT_BITS, MAX_TREES = 16, MAX_LEVELS = 8, FAN = 16 };
#define MAX_CAPACITY ((u64)1 << 31)

typedef enum {
    OK,
    AGAIN,     /* unfinished but not blocked: call again, this time prepared to take long */
    TOO_FEW,   /* fewer steps than min_size */
    NO_WINDOW, /* not enough rows that can be drawn */
    LOCKED,    /* a live learner holds the index */
    NO_SLOT,   /* every slot is being written by someone else */
    NO_SEAT,   /* MAX_SEATS handles are open */
    GAP,       /* an observation differs from the previous next observation */
    NO_MEMORY,
    OS_ERROR, /* see errno */
    CLOSED,
    TOO_EARLY, /* this side is ahead of the rate limit */
    TOO_LARGE, /* a call that the rate limit could never let through */
    DAMAGED,
    NO_ROOM,    /* back-pressure: learners have yet to take the rows that would be evicted */
    NEVER_FITS, /* ... and they never could */
    ALL_TAKEN,  /* too few windows are left to take */
} Status;

/* A stamp is 0 (empty), the id of the row in the slot, or BUSY with the number of the handle writing it. */
#define BUSY ((u64)1 << 63)
#define COUNTED ((u64)1 << 62) /* see slot.h */
#define VALUE_BITS (((u64)1 << 61) - 1)

/* The head of every row. Links (if episodic), one priority word per tree and the fields follow.
 * Words that change after publishing hold the row's tag in their upper half, and change by compare-and-swap. */
typedef struct {
    Word stamp;
    Word hits;
    _Atomic u32 writer, stream;
} Row;

#define TAKEN ((u64)1 << 31)     /* in Row.hits, above the count */
#define INHERITED ((u64)1 << 31) /* in a priority word, in the place of the float's sign; see index/index.h */

/* Links.next holds these flags, and the successor's id, the writer's number (if OPEN) or 0 (the stream's end). */
#define OPEN ((u64)1 << 63)
#define LAST ((u64)1 << 62) /* the episode ends with this step */
#define CUT ((u64)1 << 61)  /* ... and it was not the environment that ended it */
/* Links.step holds these flags, and the step's index in its episode. */
#define TAIL ((u64)1 << 63) /* no step: it only holds an episode's last next_* values */
#define TERMINAL ((u64)1 << 62)

typedef struct {
    Word next, previous, episode, step;
} Links;

/* Lists like this one are expanded twice: into an enum, and into the names that Python gets (bind/table.c). */
#define AS_ENUMERATOR(constant, name) constant,
#define COUNTERS(X)             \
    X(ADDED, "added")           \
    X(CUTS, "cuts")             \
    X(SAMPLED, "sampled")       \
    X(BATCHES, "batches")       \
    X(UPDATED, "updated")       \
    X(DROPPED, "dropped")       \
    X(LOCK_WAITS, "lock_waits") \
    X(TAKEOVERS, "takeovers")   \
    X(TAKEN_STEPS, "taken")     \
    X(MISSED, "missed")         \
    X(DECLINED, "declined")     \
    X(COLLIDED, "collided")
enum { COUNTERS(AS_ENUMERATOR) COUNTER_COUNT };
enum { WRITING = 1, READING };

/* What a seat shows to watchers. Every access is relaxed and pairs with nothing, as the run never reads it back.
 * Times are milliseconds on the monotonic clock. */
#define GAUGES(X)                                                                                                      \
    X(WAITS_FOR, "waits_for")         /* a Status, or 0 */                                                             \
    X(WAITING_SINCE, "waiting_since") /* 0 unless a call is waiting */                                                 \
    X(FETCHED, "fetched")             /* of weights: the version last copied out */                                    \
    X(AGES, "ages")                   /* the sum of the ages of AGED rows that were drawn or taken; both carry over */ \
    X(AGED, "aged")                                                                                                    \
    X(DEAD_PID, "dead_pid") /* the last holder that died in this seat, and when that was noticed */                    \
    X(DEAD_ROLE, "dead_role")                                                                                          \
    X(DIED_AT, "died_at")
enum { GAUGES(AS_ENUMERATOR) GAUGE_COUNT };

/* What one open handle shares. Only its holder writes it; `steps` and `counts` carry over to the next one. */
typedef struct {
    alignas(128) Word number; /* 0 if free, else serial << SEAT_BITS | index */
    _Atomic u32 pid, role;
    Word working; /* 1 + the slot last touched, for as long as a write may be unfinished */
    Word steps;   /* steps stored less steps evicted, modulo 2^64 */
    Word counts[COUNTER_COUNT];
    Word gauges[GAUGE_COUNT];
} Seat;

typedef struct {
    alignas(128) Word head; /* the next ticket */
    Word offers;            /* see reservoir.c */
    alignas(128) Word chunk_head;
    alignas(128) Word lock_owner;
    _Atomic u32 lock_wanted;
    alignas(128) _Atomic u32 highest[MAX_TREES]; /* float bits: the priority of a row that is given none */
    alignas(128) Word origin;                    /* the ticket of the first slot that was used */
    Word first_ticket;                           /* the first that a writer got: above the origin if rows were loaded */
    Word seed;
    _Atomic u32 closed, wrapped, seats_used;
    Word highest_loaded, strays, most_strays; /* see count_strays in recover/snapshot.c */
    alignas(128) Word serials;
    _Atomic u32 writers, streams;
    alignas(128) Word asked_for; /* see pace.h */
    _Atomic int64_t forgiven;
    Word starved_at; /* the head when a learner last found too little to take */
    Word returns;    /* how often taken rows were given back */
} Control;

/* The hit counts of the rows last evicted. Tails are not logged and can be every other row, hence the size. */
enum { EVICTION_LOG = 2048 };
typedef struct {
    Word order, hits;
} Eviction;

typedef enum { NO_BACK_PRESSURE, FOR_STEPS, FOR_EPISODES } BackPressure;

/* Guarded by the index lock. A leaf node keeps its rows' tags where a higher one keeps least masses. */
typedef struct {
    alignas(128) float mass[FAN];
    union {
        float least[FAN];
        u32 tag[FAN];
    };
} Node;

typedef struct {
    float alpha, epsilon;
    double most;      /* the highest priority whose mass is allowed */
    u64 stride;       /* only steps whose index in the episode is a multiple of this have mass */
    bool keeps_peaks; /* the default priority is the highest stored, not the highest seen */
    int levels;       /* level 0 holds the leaves */
    u64 count[MAX_LEVELS];
    Node *nodes[MAX_LEVELS];
    float *peaks[MAX_LEVELS];
} Tree;

typedef struct {
    int levels;
    u64 count[MAX_LEVELS];
    Word *words[MAX_LEVELS];
} Dirty;

#define FIRST_STEP_ONLY UINT64_MAX /* a stride of which only an episode's first index is a multiple */

enum { CHUNK_PAYLOAD = 112 };
typedef struct {
    Word stamp, row;
    char payload[CHUNK_PAYLOAD];
} Chunk;

/* What a row holds in place of a compressed value. */
typedef struct {
    u64 first, length;
} Packed;

typedef struct {
    size_t size, offset; /* for an annotation, the offset is within its row's record */
    bool has_next, packed;
} Column;

/* One process's view of a buffer. Nothing in it is read from the segment, so no damage there can widen it. */
typedef struct {
    u64 capacity, min_size, chunk_count;
    double samples_per_insert, tolerance; /* 0 without a rate limit */
    bool episodic;                        /* then the last two columns are terminated and truncated */
    bool reservoir;
    BackPressure back_pressure;
    bool keeps_newest; /* never evict the newest row */
    int column_count, annotation_count, tree_count;
    Column *columns, *annotations;
    Tree trees[MAX_TREES];
    int (*compress)(const char *from, char *to, int size, int room);
    int (*decompress)(const char *from, char *to, int size, int room);

    /* Set by ring_lay_out. */
    u64 reciprocal;
    bool has_next, has_packed;
    size_t priority_offset, header_size, row_size, annotation_size, size;
    Control *control;
    Seat *seats;
    Eviction *evictions;
    Dirty dirty;
    char *rows, *annotation_records;
    Chunk *chunks;

    int fd;            /* holds no locks, so it can probe everybody's */
    Presence presence; /* holds the locks of this process's handles */
    sem_t *semaphore;
} Ring;

/* Works out every size and address from the settings. A null `base` is enough to learn the size. */
void ring_lay_out(Ring *ring, char *base);
/* Prepares zeroed memory. Ids start at `capacity`, so a zero is never an id, and a slot number is none either. */
void ring_format(Ring *ring);

static inline u64 high_product(u64 a, u64 b) { return (u64)(((unsigned __int128)a * b) >> 64); }

static inline u64 lap_of(const Ring *ring, u64 id) {
    u64 lap = high_product(id, ring->reciprocal); /* at most one too low, and far cheaper than dividing */
    return lap + (id - lap * ring->capacity >= ring->capacity);
}

static inline u64 slot_of(const Ring *ring, u64 id) { return id - lap_of(ring, id) * ring->capacity; }
/* Tells a slot's rows apart; never 0. */
static inline u32 tag_of(const Ring *ring, u64 id) { return (u32)lap_of(ring, id) | 1u << 31; }
static inline u64 tagged(u32 tag, u32 value) { return (u64)tag << 32 | value; }
static inline bool is_id(u64 stamp) { return (int64_t)stamp > 0; }
static inline Row *row_at(const Ring *ring, u64 slot) { return (Row *)(ring->rows + slot * ring->row_size); }
static inline Row *row_of(const Ring *ring, u64 id) { return row_at(ring, slot_of(ring, id)); }
static inline Links *links_of(Row *row) { return (Links *)(row + 1); }

static inline Word *priorities_of(const Ring *ring, Row *row) { return (Word *)((char *)row + ring->priority_offset); }

static inline bool is_step(const Ring *ring, Row *row) {
    return !ring->episodic || !(LOAD(links_of(row)->step, relaxed) & TAIL);
}

static inline bool is_taken(Row *row) { return LOAD(row->hits, acquire) & TAKEN; } /* pairs with set_mark */

/* Begins a read. Pairs with the release store in slot_publish. */
static inline bool holds(Row *row, u64 id) { return is_id(id) && LOAD(row->stamp, acquire) == id; }

/* Ends a read: true if all that was read since `holds` is of that row. Pairs with the fence in slot_take. */
static inline bool still_holds(Row *row, u64 id) {
    FENCE(acquire);
    return LOAD(row->stamp, relaxed) == id;
}

/* How many of the tickets before `head` can name a stored row. */
static inline u64 ring_span(const Ring *ring, u64 head) {
    return MIN(head - LOAD(ring->control->origin, relaxed), ring->capacity);
}

/* Asks the cache for a row's first lines, and for no line beyond the row: misses are what a draw costs. */
static inline void prefetch_row(const Ring *ring, const Row *row) {
    uintptr_t end = (uintptr_t)row + MIN(ring->row_size, 256);
    __builtin_prefetch(row, 1);
    __builtin_prefetch((const char *)end - 1);
    for (uintptr_t line = (uintptr_t)row + 64; line + 16 < end; line += 64) __builtin_prefetch((const char *)line);
}

static inline u32 bits_of(float value) {
    u32 bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(u32 bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* memcpy, without the call for the small sizes that most fields have. */
static inline void copy_value(char *to, const char *from, size_t size) {
    if (size > 32) {
        memcpy(to, from, size);
    } else if (size >= 16) {
        memcpy(to, from, 16);
        memcpy(to + size - 16, from + size - 16, 16);
    } else if (size >= 8) {
        memcpy(to, from, 8);
        memcpy(to + size - 8, from + size - 8, 8);
    } else if (size >= 4) {
        memcpy(to, from, 4);
        memcpy(to + size - 4, from + size - 4, 4);
    } else if (size) {
        to[0] = from[0];
        to[size / 2] = from[size / 2];
        to[size - 1] = from[size - 1];
    }
}
