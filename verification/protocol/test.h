/* The protocol test: threads play the processes of a run on one small ring, and stall and die as those do. */
#pragma once

#include <setjmp.h>

#include "read/draw.h"

enum { WORDS = 40, NOTE_WORDS = 6, EPISODE_STEPS = 7, WINDOW_STEPS = 3 };
enum { NUMBER, FRAME, REWARD, TERMINATED, TRUNCATED_FLAG, MOST_COLUMNS };

/* What must have happened often enough before a run may end. */
typedef enum { ROWS, DRAWN, UPDATES, SUGGESTIONS, NOTES_READ, SAVED, DEATHS, EVENTS } Event;

/* One "process". It has its own view of the ring, and so its own locks of presence. */
typedef struct {
    Ring ring;
    u64 random;
    jmp_buf death;
} Actor;

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
_Noreturn void fail(const char *file, int line, const char *condition);

/* main.c */
bool is_over(void);
void happened(Event event, u64 times);

/* fate.c: runs `life` again after each death, until it returns. */
void live(Actor *actor, void (*life)(Actor *));

/* actors.c */
void be_writer(Actor *actor);
void be_learner(Actor *actor);

/* final_audit.c: for when nobody else is running. */
void audit(Ring *ring);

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
Note note_of(u64 number, u64 salt);
bool is_note_of(const Note *annotation, u64 number);
int pack(const char *from, char *to, int size, int room);
int unpack_frame(const char *from, char *to, int size, int room);

static inline bool is_terminal(u64 number) { return number % EPISODE_STEPS == EPISODE_STEPS - 1; }
static inline float reward_of(u64 number) { return (float)(number % 64); }
/* A fifth of the rows must never be drawn by priority. An update doubles it, so one that goes astray shows. */
static inline float priority_of(u64 number) { return (float)(number % 5 * (number % 5) * 3); }
