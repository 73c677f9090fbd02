/* The protocol test: threads play the processes of a run on one small ring, and stall and die as those do. */
#pragma once

#include <setjmp.h>
#include <unistd.h>

#include "read/draw.h"
#include "read/take.h"
#include "ring/random.h"

enum {
    LONGEST_STRING = 250,
    WORDS = 40,
    NOTE_WORDS = 6,
    EPISODE_STEPS = 7,
    BATCH = 8,
    CONSUMERS = 2,
    STREAM_ROOM = 512
};
enum { NOTE, NEW_REWARD };
enum { NUMBER, FRAME, REWARD, STRING, TERMINATED, TRUNCATED_FLAG, MOST_COLUMNS };

/* What must have happened often enough before a round may end. */
typedef enum {
    ROWS,
    DRAWN,
    SIEVED,
    RAGGED_ROWS,
    UPDATES,
    SUGGESTIONS,
    NOTES_READ,
    SAVED,
    ROWS_TAKEN,
    WAITS_FOR_ROOM,
    PIECES,
    REMOVALS_MADE,
    FILTERED,
    DEATHS,
    EVENTS,
} Event;

typedef struct {
    const char *name;
    u64 capacity, chunks;
    bool episodic, has_next, has_takers, gives_back, has_removers, has_consumers, on_disk;
    BackPressure back_pressure;
} Scenario;

/* One "process". It has its own view of the ring, and so its own locks of presence. */
typedef struct Actor {
    const Scenario *scenario;
    void (*life)(struct Actor *);
    Ring ring;
    u64 random;
    Effort effort;
    Taker taker;
    int consumer;
    jmp_buf death;
} Actor;

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
_Noreturn void fail(const char *file, int line, const char *condition);

/* main.c */
bool is_over(void);
void happened(Event event, u64 times);

/* fate.c */
/* Runs the actor's life again after each death, until it returns. */
void *live(void *actor);
_Noreturn void die(Actor *actor);
/* Is spent after a few rows, or already. */
Effort *small_effort(Actor *actor);
static inline bool one_in(Actor *actor, u64 odds) { return !random_below(&actor->random, odds); }

/* The status of a call that is repeated until it is finished. */
#define IN_PIECES(call)                                       \
    ({                                                        \
        Status last;                                          \
        while ((last = (call)) == AGAIN) happened(PIECES, 1); \
        last;                                                 \
    })

/* writers.c, samplers.c, takers.c and removers.c */
void be_writer(Actor *actor);
void be_sampler(Actor *actor);
void be_taker(Actor *actor);
void be_remover(Actor *actor);
/* Goes on from where the taker has got to, when nobody else is running. */
void take_the_rest(Actor *actor);

/* sharing.c */
void check_crews(u64 random);

/* final_audit.c: for when nobody else is running. */
void audit(Actor *actor);

/* ledger.c: a step that is owed must be delivered once to each consumer, unless it stays in the hands of a taker, who
 * may have died. */
u64 ledger_new_stream(void); /* the first of STREAM_ROOM numbers */
void ledger_owe(u64 number);
void ledger_hold(int consumer, u64 number);
void ledger_release(int consumer, u64 number);
void ledger_deliver(int consumer, u64 number);
void ledger_close(int consumers, bool has_back_pressure);

/* rows.c: every byte of a row follows from its number. */
typedef struct {
    u64 words[WORDS];
} Frame;
typedef struct {
    u64 words[NOTE_WORDS];
} Note;

Frame frame_of(u64 number);
Frame next_frame_of(u64 number);
bool is_frame(const Frame *frame, Frame expected);
/* A ring with chunks has a column of any length for it, and any other an empty one. Returns its length. */
size_t string_of(u64 number, char *to);
Note note_of(u64 number, u64 salt);
bool is_note_of(const Note *annotation, u64 number);
extern const Codec FRAME_CODEC;

static inline bool is_terminal(u64 number) { return number % EPISODE_STEPS == EPISODE_STEPS - 1; }
/* For the rows that have a note. */
typedef struct {
    Term term;
    Filter filter;
} NoteFilter;
void note_filter_open(NoteFilter *own, const Ring *ring);

static inline float reward_of(u64 number) { return (float)(number % 64); }
/* A fifth of the rows must never be drawn by priority. An update doubles it, so one that goes astray shows. */
static inline float priority_of(u64 number) { return (float)(number % 5 * (number % 5) * 3); }

/* batches.c */
typedef struct {
    Plan plan;
    Workshop workshop;
    Output outputs[16];
    char *arrays[16];
    u64 ids[BATCH], numbers[BATCH], steps[BATCH], lengths[BATCH];
    Frame frames[BATCH], stacks[BATCH][2], next_frames[BATCH];
    Packed strings[BATCH];
    Heap heaps[16];
    Note annotations[BATCH];
    float weights[BATCH], rewards[BATCH], discounts[BATCH];
    bool has_annotation[BATCH], truncated[BATCH];
} Batch;

/* A window that goes to its episode's end makes it ragged. A flat ring has no use for the window. */
void batch_plan(Batch *batch, const Ring *ring, Window window, bool with_notes);
void batch_open(Batch *batch, Filling *filling);
void batch_check(const Batch *batch, const Filling *filling);
void batch_close(Batch *batch, Filling *filling);
/* The anchors of all complete windows. Returns how many. */
size_t list_complete(const Ring *ring, const Window *window, u64 *ids);
