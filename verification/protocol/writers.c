/* Writers, who cut episodes, suggest priorities, wait for room, and close or die with streams open. */
#include "index/index.h"
#include "test.h"
#include "write/write.h"

enum { STREAMS = 2, MOST_ROWS = 3 * STREAMS };

static bool waits_on(const Ring *ring, Status status) {
    if (status != NO_ROOM) return false;
    CHECK(ring->back_pressure);
    happened(WAITS_FOR_ROOM, 1);
    usleep(50);
    return !is_over();
}

static void suggest(Actor *actor, Writer *writer, const int64_t *ids, float *given, size_t total) {
    for (size_t at = 0; at < total; at++) given[at] *= 2;
    WriteBack back = {.ids = (const u64 *)ids, .values = (const float *[MAX_TREES]){given}, .count = total};
    CHECK(IN_PIECES(index_suggest(&writer->handle, &back, small_effort(actor))) == OK);
    happened(SUGGESTIONS, back.applied);
}

/* False if the writer cannot go on. */
static bool add_rows(Actor *actor, Writer *writer, u64 *counters) {
    u64 numbers[MOST_ROWS];
    int64_t ids[MOST_ROWS];
    Frame frames[MOST_ROWS], next_frames[MOST_ROWS];
    float rewards[MOST_ROWS], given[MOST_ROWS];
    char texts[MOST_ROWS][LONGEST_STRING];
    Span strings[MOST_ROWS];
    bool terminated[MOST_ROWS], truncated[MOST_ROWS] = {0};
    size_t total = STREAMS * (1 + random_below(&actor->random, MOST_ROWS / STREAMS));
    for (size_t at = 0; at < total; at++) {
        u64 number = numbers[at] = counters[at % STREAMS]++;
        frames[at] = frame_of(number);
        next_frames[at] = next_frame_of(number);
        strings[at] = (Span){texts[at], string_of(number, texts[at])};
        rewards[at] = reward_of(number);
        given[at] = priority_of(number);
        terminated[at] = is_terminal(number);
    }
    const char *values[] = {(char *)numbers, (char *)frames,     (char *)rewards,
                            (char *)strings, (char *)terminated, (char *)truncated};
    const char *next_values[MOST_COLUMNS] = {[FRAME] = (char *)next_frames};
    const float *priorities[MAX_TREES] = {given}; /* the second tree gets the default */
    Rows rows = {.count = total, .values = values, .next_values = next_values, .priorities = priorities};
    Status status;
    do status = writer_add(writer, &rows, ids, &(Gap){0}, ENDLESS_EFFORT);
    while (waits_on(&actor->ring, status));
    /* A row that is given back takes the room that was found in its slot. */
    if (status == NO_ROOM || (status == NO_SLOT && actor->scenario->gives_back)) return false;
    if (status == NEVER_FITS && actor->scenario->chunks) return false; /* unfinished episodes leave no such stretch */
    CHECK(status == OK);
    happened(ROWS, total);

    /* A stream's newest step is lost if its next values die with us. */
    for (size_t at = 0; at < total; at++)
        if (!actor->ring.has_next || numbers[at] % STREAM_ROOM) ledger_owe(numbers[at] - actor->ring.has_next);
    if (one_in(actor, 4)) suggest(actor, writer, ids, given, total);
    return true;
}

void be_writer(Actor *actor) {
    while (!is_over()) {
        Writer writer;
        CHECK(writer_open(&writer, &actor->ring, STREAMS, false) == OK);
        u64 counters[STREAMS];
        for (u64 stream = 0; stream < STREAMS; stream++) counters[stream] = ledger_new_stream();
        for (u64 calls = random_below(&actor->random, STREAM_ROOM / MOST_ROWS); calls && !is_over(); calls--) {
            if (!add_rows(actor, &writer, counters)) break;
            if (!actor->ring.episodic || !one_in(actor, 16)) continue;
            Status status = writer_cut(&writer, NULL, &(Gap){0}, ENDLESS_EFFORT);
            CHECK(status == OK || (status == NO_ROOM && actor->ring.back_pressure) ||
                  (status == NEVER_FITS && actor->scenario->chunks) ||
                  (status == NO_SLOT && actor->scenario->gives_back));
            if (status == NO_SLOT) break;
        }
        if (is_over() && one_in(actor, 2)) die(actor); /* what it leaves is not overwritten before the audit */
        writer_close(&writer);
    }
}
