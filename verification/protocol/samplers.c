/* Learners who sample, write back, save, and clear up after the dead. */
#include "recover/reap.h"
#include "recover/snapshot.h"
#include "ring/annotation.h"
#include "test.h"

enum { MUCH_WASTE = 4096 };

/* Most rows cannot serve the last two. */
static const Window WINDOWS[] = {
    {.after = 3, .frames = 2, .stride = 1},
    {.after = 1, .frames = 1, .stride = 1, .to_end = true},
    {.after = 1, .frames = 1, .stride = FIRST_STEP_ONLY, .to_end = true},
    {.after = EPISODE_STEPS - 2, .frames = 1, .stride = 1, .full = true},
};

/* A pass begins with every row shown that can be drawn. */
static void check_sieve(Sieve *sieve) {
    const Ring *ring = sieve->ring;
    u64 ids[ring->capacity];
    size_t count = list_complete(ring, sieve->window, ids), kept = 0;
    for (u64 *id = ids; id < ids + count; id++) /* a row that has a note keeps it */
        if (!sieve->filter || filter_passes(sieve->filter, row_of(ring, *id), *id)) ids[kept++] = *id;
    count = kept;
    sieve_begin_pass(sieve);
    Walker walker;
    walker_open(&walker, ring, &(Outlines){0});
    for (u64 *id = ids; id < ids + count; id++) {
        bool is_drawable_but_hidden =
            !is_shown(sieve, (u32)slot_of(ring, *id)) && walk_alone(&walker, sieve->window, *id)->verdict == COMPLETE;
        CHECK(!is_drawable_but_hidden);
    }
    walker_close(&walker);
}

/* If it has to wait, it soon gives up, as a timeout would. */
static bool sample(Actor *actor, Reader *reader, Experience *experience, const Filter *filter, Batch *batch) {
    Draw draw;
    batch_open(batch, &draw.filling);
    draw.filling.filter = filter;
    CHECK(draw_open(&draw, experience, batch->weights));
    Status status;
    do status = IN_PIECES(draw_batch(reader, &draw, 0.4, small_effort(actor)));
    while (status != OK && (usleep(50), !one_in(actor, 3)));
    CHECK(status == OK || status == TOO_FEW || status == NO_WINDOW || status == LOCKED);
    if (status == OK) {
        batch_check(batch, &draw.filling);
        for (size_t at = 0; at < BATCH; at++) {
            CHECK(reader->tree != 0 || priority_of(batch->numbers[at]) > 0);
            CHECK(!filter || batch->has_annotation[at]);
            CHECK(batch->weights[at] > 0 && batch->weights[at] <= 1);
        }
        happened(DRAWN, BATCH);
        happened(FILTERED, !!filter);
        happened(SIEVED, draw.progress.uses_sieve);
    }
    draw_close(&draw);
    batch_close(batch, &draw.filling);
    return status == OK;
}

static void write_back(Actor *actor, Reader *reader, Batch *batch) {
    float priorities[BATCH], rewards[BATCH];
    for (size_t at = 0; at < BATCH; at++) {
        priorities[at] = 2 * priority_of(batch->numbers[at]);
        rewards[at] = reward_of(batch->numbers[at]); /* the same again, so that every sum can still be checked */
        batch->annotations[at] = note_of(batch->numbers[at], random_bits(&actor->random));
    }
    WriteBack back = {.ids = batch->ids, .values = priorities, .count = BATCH};
    Folding folding = {0};
    IN_PIECES(index_update(&reader->handle, MAX(reader->tree, 0), &back, &folding, small_effort(actor)));
    happened(UPDATES, back.applied);
    back = (WriteBack){.ids = batch->ids,
                       .values = (const char *[]){[NOTE] = (char *)batch->annotations, [NEW_REWARD] = (char *)rewards},
                       .count = BATCH};
    IN_PIECES(annotations_write(&reader->handle, &back, small_effort(actor)));
    CHECK(back.applied <= back.done);
}

/* The oldest rows, which are the next to be overwritten, as a checkpoint copies them. */
static void save_some(const Ring *ring) {
    u64 rows[BATCH * 2 * WORDS], head = LOAD(ring->control->head, relaxed);
    char annotations[BATCH][sizeof(Note) + 1], packed[BATCH * sizeof(Frame)];
    CHECK(BATCH * ring->flat_size <= sizeof rows);
    Block block = {.rows = (char *)rows,
                   .annotations = *annotations,
                   .packed = packed,
                   .count = BATCH,
                   .packed_size = sizeof packed};
    snapshot_copy(ring, head - ring_span(ring, head), head, &block);
    for (size_t at = 0; at < block.count; at++) {
        char *row = block.rows + at * ring->flat_size, *value = row + ring->columns[FRAME].flat_offset;
        if (!is_step(ring, (Row *)row)) continue;
        u64 number;
        Frame frame;
        Note annotation;
        Packed place;
        memcpy(&number, row + ring->columns[NUMBER].flat_offset, sizeof number);
        memcpy(&place, value, sizeof place);
        memcpy(&annotation, annotations[at], sizeof annotation);
        if (ring->has_packed)
            FRAME_CODEC.unpack(&FRAME_CODEC, packed + place.first, (char *)&frame, (int)place.length, sizeof frame);
        else
            memcpy(&frame, value, sizeof frame);
        CHECK(is_frame(&frame, frame_of(number)));
        CHECK(!annotations[at][sizeof annotation] || is_note_of(&annotation, number));
        happened(SAVED, 1);
    }
}

void be_sampler(Actor *actor) {
    Ring *ring = &actor->ring;
    while (!is_over()) {
        Reader reader = {.random = random_bits(&actor->random)};
        reader.tree = (int)random_below(&actor->random, (u64)ring->tree_count + 1) - 1;
        CHECK(handle_open(&reader.handle, ring, READING) == OK);
        Batch batch;
        Experience experience = {0};
        NoteFilter own;
        note_filter_open(&own, ring);
        const Filter *filter = one_in(actor, 4) ? &own.filter : NULL;
        batch_plan(&batch, ring, WINDOWS[random_below(&actor->random, COUNT_OF(WINDOWS))], filter || one_in(actor, 2));
        while (!is_over() && !one_in(actor, 12)) {
            if (one_in(actor, 16)) reap_the_dead(ring, small_effort(actor));
            if (one_in(actor, 4)) save_some(ring);
            /* It takes a large ring for rejecting to cost so much. */
            if (one_in(actor, 4)) experience.waste = MUCH_WASTE;
            if (sample(actor, &reader, &experience, filter, &batch)) write_back(actor, &reader, &batch);
            if (is_open(&experience.sieve)) check_sieve(&experience.sieve);
        }
        sieve_close(&experience.sieve);
        handle_close(&reader.handle);
    }
}
