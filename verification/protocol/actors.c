/* Writers, and learners who check every byte that they are given. */
#include <unistd.h>

#include "index/index.h"
#include "ring/annotation.h"
#include "ring/random.h"
#include "recover/reap.h"
#include "recover/snapshot.h"
#include "test.h"
#include "write/write.h"

enum { STREAMS = 2, MOST_ROWS = 3 * STREAMS, BATCH = 8 };

static void add_rows(Actor *actor, Writer *writer, u64 *counters) {
    u64 numbers[MOST_ROWS];
    int64_t ids[MOST_ROWS];
    Frame frames[MOST_ROWS], next_frames[MOST_ROWS];
    float rewards[MOST_ROWS], given[MOST_ROWS];
    bool terminated[MOST_ROWS], truncated[MOST_ROWS] = {0};
    size_t total = STREAMS * (1 + random_below(&actor->random, MOST_ROWS / STREAMS));
    for (size_t at = 0; at < total; at++) {
        u64 number = numbers[at] = counters[at % STREAMS]++;
        frames[at] = frame_of(number);
        next_frames[at] = next_frame_of(number);
        rewards[at] = reward_of(number);
        given[at] = priority_of(number);
        terminated[at] = is_terminal(number);
    }
    const char *values[] = {(char *)numbers, (char *)frames, (char *)rewards, (char *)terminated, (char *)truncated};
    const char *next_values[MOST_COLUMNS] = {[FRAME] = (char *)next_frames};
    const float *priorities[MAX_TREES] = {given}; /* the second tree gets the default */
    Rows rows = {.count = total, .values = values, .next_values = next_values, .priorities = priorities};
    Gap gap;
    CHECK(writer_add(writer, &rows, ids, &gap, ENDLESS_EFFORT) == OK);
    happened(ROWS, total);

    if (random_below(&actor->random, 4)) return;
    for (size_t at = 0; at < total; at++) given[at] *= 2;
    WriteBack back = {.ids = (u64 *)ids, .values = priorities, .count = total};
    CHECK(index_suggest(&writer->handle, &back, ENDLESS_EFFORT) == OK);
    happened(SUGGESTIONS, back.applied);
}

void be_writer(Actor *actor) {
    while (!is_over()) {
        Writer writer;
        CHECK(writer_open(&writer, &actor->ring, STREAMS, false) == OK);
        u64 counters[STREAMS];
        for (u64 stream = 0; stream < STREAMS; stream++) counters[stream] = (writer.first_stream + stream + 1) << 32;
        while (!is_over() && random_below(&actor->random, 200)) {
            add_rows(actor, &writer, counters);
            if (actor->ring.episodic && !random_below(&actor->random, 16))
                CHECK(writer_cut(&writer, NULL, ENDLESS_EFFORT) == OK);
        }
        writer_close(&writer);
    }
}

typedef struct {
    u64 ids[BATCH], numbers[BATCH], steps[BATCH];
    Frame frames[BATCH], stacks[BATCH][2], next_frames[BATCH];
    Note annotations[BATCH];
    float weights[BATCH], rewards[BATCH], discounts[BATCH];
    bool has_annotation[BATCH], truncated[BATCH];
} Batch;

typedef struct {
    Plan plan;
    Output outputs[16];
    char *arrays[16];
} Request;

static Output *ask(Request *request, What what, Where where, const Column *column, void *array, size_t size) {
    static const char zeros[sizeof(float)];
    int index = request->plan.output_count++;
    request->arrays[index] = array;
    request->outputs[index] = (Output){.what = what,
                                       .where = where,
                                       .column = column,
                                       .frames = 1,
                                       .kind = 'f',
                                       .item_size = sizeof(float),
                                       .size = size,
                                       .pad = zeros,
                                       .pad_size = size % sizeof(float) ? 1 : sizeof(float)};
    return &request->outputs[index];
}

/* Without annotations, a flat ring that is not compressed is read by the plain path. */
static void plan_batch(Request *request, const Ring *ring, Batch *batch, bool with_notes) {
    const Column *columns = ring->columns;
    request->plan = (Plan){
        .ring = ring, .window = {.after = 1, .frames = 1, .stride = 1}, .gamma = 0.5, .outputs = request->outputs};
    ask(request, FIELD, AT_ANCHOR, &columns[NUMBER], batch->numbers, sizeof(u64));
    ask(request, FIELD, AT_ANCHOR, &columns[FRAME], batch->frames, sizeof(Frame));
    if (with_notes) {
        ask(request, ANNOTATION, AT_ANCHOR, ring->annotations, batch->annotations, sizeof(Note));
        ask(request, HAS_ANNOTATION, AT_ANCHOR, ring->annotations, batch->has_annotation, 1);
    }
    if (ring->episodic) {
        request->plan.window = (Window){.after = WINDOW_STEPS, .frames = 2, .stride = 1, .needs_next = ring->has_next};
        ask(request, FIELD, AT_ANCHOR, &columns[FRAME], batch->stacks, sizeof(Frame))->frames = 2;
        ask(request, STEP, AT_ANCHOR, NULL, batch->steps, sizeof(u64));
        ask(request, DISCOUNT, AT_ANCHOR, NULL, batch->discounts, sizeof(float));
        ask(request, REWARD_SUM, AT_ANCHOR, &columns[REWARD], batch->rewards, sizeof(float));
        ask(request, TRUNCATED, AT_LAST, &columns[TRUNCATED_FLAG], batch->truncated, 1);
    }
    if (ring->has_next) ask(request, FIELD, AT_LAST, &columns[FRAME], batch->next_frames, sizeof(Frame))->next = true;
    plan_finish(&request->plan);
}

static void check_window(const Ring *ring, const Batch *batch, size_t at) {
    u64 number = batch->numbers[at];
    float discount = batch->discounts[at]; /* halved by each step, and 0 after a terminal one */
    u64 length = discount ? (u64)-ilogbf(discount) : EPISODE_STEPS - number % EPISODE_STEPS, last = number + length - 1;
    CHECK(length >= 1 && length <= WINDOW_STEPS && !discount == is_terminal(last));
    CHECK(batch->steps[at] <= number % EPISODE_STEPS);
    CHECK(is_frame(&batch->stacks[at][0], frame_of(number - !!batch->steps[at])));
    CHECK(is_frame(&batch->stacks[at][1], frame_of(number)));
    CHECK(length == WINDOW_STEPS || is_terminal(last) || batch->truncated[at]);
    CHECK(!(is_terminal(last) && batch->truncated[at]));
    CHECK(number / EPISODE_STEPS == last / EPISODE_STEPS);
    float sum = 0;
    for (u64 step = last; step >= number; step--) sum = reward_of(step) + sum / 2;
    CHECK(batch->rewards[at] == sum);
    CHECK(!ring->has_next || is_frame(&batch->next_frames[at], next_frame_of(last)));
}

/* Gives up, as a timeout would, if it has to wait. */
static bool sample(Reader *reader, Batch *batch, bool with_notes) {
    const Ring *ring = reader->handle.ring;
    Request request;
    plan_batch(&request, ring, batch, with_notes);
    Draw draw;
    CHECK(filling_open(&draw.filling, &request.plan, request.arrays, batch->ids, BATCH));
    CHECK(draw_open(&draw, batch->weights));
    Status status = draw_batch(reader, &draw, 0.4, &(Effort){.may_take_long = true});
    draw_close(&draw);
    filling_close(&draw.filling);
    sieve_close(&reader->sieve); /* it serves one window and one tree */
    CHECK(status == OK || status == AGAIN || status == TOO_FEW || status == NO_WINDOW || status == LOCKED);
    for (size_t at = 0; status == OK && at < BATCH; at++) {
        u64 number = batch->numbers[at];
        CHECK(is_frame(&batch->frames[at], frame_of(number)));
        CHECK(reader->tree != 0 || priority_of(number) > 0);
        CHECK(batch->weights[at] > 0 && batch->weights[at] <= 1);
        if (ring->episodic) check_window(ring, batch, at);
        if (!with_notes || !batch->has_annotation[at]) continue;
        CHECK(is_note_of(&batch->annotations[at], number));
        happened(NOTES_READ, 1);
    }
    return status == OK;
}

static void write_back(Actor *actor, Reader *reader, Batch *batch) {
    float priorities[BATCH];
    for (size_t at = 0; at < BATCH; at++) {
        priorities[at] = 2 * priority_of(batch->numbers[at]);
        batch->annotations[at] = note_of(batch->numbers[at], random_bits(&actor->random));
    }
    WriteBack back = {.ids = batch->ids, .values = priorities, .count = BATCH};
    index_update(&reader->handle, MAX(reader->tree, 0), &back, &(Folding){0}, ENDLESS_EFFORT);
    happened(UPDATES, back.applied);
    back = (WriteBack){.ids = batch->ids, .values = (const char *[]){(char *)batch->annotations}, .count = BATCH};
    annotations_write(&reader->handle, &back, ENDLESS_EFFORT);
}

/* The oldest rows, which are the next to be overwritten, as a checkpoint copies them. */
static void save_some(const Ring *ring) {
    u64 rows[BATCH * 2 * WORDS], head = LOAD(ring->control->head, relaxed);
    char annotations[BATCH][sizeof(Note) + 1], packed[BATCH * sizeof(Frame)];
    CHECK(BATCH * ring->row_size <= sizeof rows);
    Block block = {.rows = (char *)rows,
                   .annotations = *annotations,
                   .packed = packed,
                   .count = BATCH,
                   .packed_size = sizeof packed};
    snapshot_copy(ring, head - ring_span(ring, head), head, &block);
    for (size_t at = 0; at < block.count; at++) {
        char *row = block.rows + at * ring->row_size, *value = row + ring->columns[FRAME].offset;
        if (!is_step(ring, (Row *)row)) continue;
        u64 number;
        Frame frame;
        Note annotation;
        Packed place;
        memcpy(&number, row + ring->columns[NUMBER].offset, sizeof number);
        memcpy(&place, value, sizeof place);
        memcpy(&annotation, annotations[at], sizeof annotation);
        if (ring->has_packed)
            unpack_frame(packed + place.first, (char *)&frame, (int)place.length, sizeof frame);
        else
            memcpy(&frame, value, sizeof frame);
        CHECK(is_frame(&frame, frame_of(number)));
        CHECK(!annotations[at][sizeof annotation] || is_note_of(&annotation, number));
        happened(SAVED, 1);
    }
}

void be_learner(Actor *actor) {
    Ring *ring = &actor->ring;
    Reader reader = {.random = random_bits(&actor->random)};
    CHECK(handle_open(&reader.handle, ring, READING) == OK);
    while (!is_over()) {
        Batch batch;
        reader.tree = (int)random_below(&actor->random, (u64)ring->tree_count + 1) - 1;
        if (!random_below(&actor->random, 16)) reap_the_dead(ring, ENDLESS_EFFORT);
        if (!random_below(&actor->random, 4)) save_some(ring);
        if (!sample(&reader, &batch, random_below(&actor->random, 2))) {
            usleep(50);
            continue;
        }
        happened(DRAWN, BATCH);
        write_back(actor, &reader, &batch);
    }
    handle_close(&reader.handle);
}
