/* What learners ask for, and the check of every byte that they are given. */
#include "test.h"

static Output *ask(Batch *batch, What what, Where where, const Column *column, void *array, size_t size) {
    static const char zeros[sizeof(float)];
    int index = batch->plan.output_count++;
    batch->arrays[index] = array;
    batch->outputs[index] = (Output){.what = what,
                                     .where = where,
                                     .column = column,
                                     .frames = 1,
                                     .kind = 'f',
                                     .item_size = sizeof(float),
                                     .size = size,
                                     .pad = zeros,
                                     .pad_size = size % sizeof(float) ? 1 : sizeof(float)};
    return &batch->outputs[index];
}

static void ask_for_window(Batch *batch, const Ring *ring) {
    const Column *columns = ring->columns;
    if (batch->plan.window.frames == 2)
        ask(batch, FIELD, AT_ANCHOR, &columns[FRAME], batch->stacks, sizeof(Frame))->frames = 2;
    ask(batch, DISCOUNT, AT_ANCHOR, NULL, batch->discounts, sizeof(float));
    ask(batch, REWARD_SUM, AT_ANCHOR, &columns[REWARD], batch->rewards, sizeof(float));
    ask(batch, TRUNCATED, AT_LAST, &columns[TRUNCATED_FLAG], batch->truncated, 1);
    if (ring->has_next) ask(batch, FIELD, AT_LAST, &columns[FRAME], batch->next_frames, sizeof(Frame))->next = true;
}

/* These are the first outputs, in the order of REST_FRAMES and so on. */
static void ask_for_rest(Batch *batch, const Ring *ring) {
    ask(batch, FIELD, AT_REST, &ring->columns[FRAME], NULL, sizeof(Frame));
    ask(batch, TRUNCATED, AT_REST, &ring->columns[TRUNCATED_FLAG], NULL, 1);
    if (ring->has_next) ask(batch, FIELD, AT_REST, &ring->columns[FRAME], NULL, sizeof(Frame))->next = true;
    ask(batch, LENGTH, AT_ANCHOR, NULL, batch->lengths, sizeof(u64));
}
enum { REST_FRAMES, REST_TRUNCATED, REST_NEXT_FRAMES };

/* Without annotations, a flat ring that is not compressed is read by the plain path. */
void batch_plan(Batch *batch, const Ring *ring, Window window, bool with_notes) {
    window.needs_next = ring->has_next;
    if (!ring->episodic) window = (Window){.after = 1, .frames = 1, .stride = 1};
    batch->plan = (Plan){.ring = ring, .window = window, .gamma = 0.5, .outputs = batch->outputs};
    if (ring->episodic) {
        (window.to_end ? ask_for_rest : ask_for_window)(batch, ring);
        ask(batch, STEP, AT_ANCHOR, NULL, batch->steps, sizeof(u64));
    }
    ask(batch, FIELD, AT_ANCHOR, &ring->columns[NUMBER], batch->numbers, sizeof(u64));
    ask(batch, FIELD, AT_ANCHOR, &ring->columns[FRAME], batch->frames, sizeof(Frame));
    if (ring->has_varying) ask(batch, FIELD, AT_ANCHOR, &ring->columns[STRING], batch->strings, sizeof(Packed));
    if (with_notes) {
        ask(batch, ANNOTATION, AT_ANCHOR, ring->annotations, batch->annotations, sizeof(Note));
        ask(batch, HAS_ANNOTATION, AT_ANCHOR, ring->annotations, batch->has_annotation, 1);
    }
    plan_finish(&batch->plan);
}

/* By no more than it must, so that AddressSanitizer sees any step too many. */
static bool grow(Filling *filling, size_t least, size_t likely) {
    Batch *batch = filling->owner;
    CHECK(least <= likely);
    for (int index = 0; batch->outputs[index].where == AT_REST; index++)
        CHECK((batch->arrays[index] = realloc(batch->arrays[index], least * batch->outputs[index].size)));
    filling->steps_room = least;
    return true;
}

static bool grow_heap(Heaps *heaps, int output, size_t least, size_t likely) {
    Heap *heap = &heaps->each[output];
    CHECK(least <= likely && (heap->bytes = realloc(heap->bytes, heap->room = least)));
    return true;
}

void batch_open(Batch *batch, Filling *filling) {
    batch->workshop = (Workshop){0};
    CHECK(filling_open(filling, &batch->plan, &batch->workshop, batch->arrays, batch->ids, BATCH));
    filling->grow = grow;
    filling->owner = batch;
    filling->heaps = (Heaps){.each = memset(batch->heaps, 0, sizeof batch->heaps), .grow = grow_heap};
}

void batch_close(Batch *batch, Filling *filling) {
    for (int index = 0; batch->outputs[index].where == AT_REST; index++) {
        free(batch->arrays[index]);
        batch->arrays[index] = NULL;
    }
    for (size_t index = 0; index < COUNT_OF(batch->heaps); index++) free(batch->heaps[index].bytes);
    filling_close(filling);
    workshop_close(&batch->workshop);
}

static void check_window(const Batch *batch, size_t at) {
    const Window *window = &batch->plan.window;
    u64 number = batch->numbers[at];
    float discount = batch->discounts[at]; /* halved by each step, and 0 after a terminal one */
    u64 length = discount ? (u64)-ilogbf(discount) : EPISODE_STEPS - number % EPISODE_STEPS, last = number + length - 1;
    CHECK(length >= 1 && length <= window->after && !discount == is_terminal(last));
    if (window->frames == 2) {
        CHECK(is_frame(&batch->stacks[at][0], frame_of(number - !!batch->steps[at])));
        CHECK(is_frame(&batch->stacks[at][1], frame_of(number)));
    }
    CHECK(length == window->after || (!window->full && (is_terminal(last) || batch->truncated[at])));
    CHECK(!(is_terminal(last) && batch->truncated[at]));
    CHECK(number / EPISODE_STEPS == last / EPISODE_STEPS);
    float sum = 0;
    for (u64 step = last; step >= number; step--) sum = reward_of(step) + sum / 2;
    CHECK(batch->rewards[at] == sum);
    CHECK(!window->needs_next || is_frame(&batch->next_frames[at], next_frame_of(last)));
}

static void check_rests(const Batch *batch, const Filling *filling) {
    size_t all_steps = 0, place = 0;
    for (size_t at = 0; at < filling->filled; at++) all_steps += batch->lengths[at];
    CHECK(all_steps == filling->steps);
    for (size_t at = 0; at < filling->filled; at++) {
        CHECK(batch->lengths[at] >= 1);
        for (u64 number = batch->numbers[at], left = batch->lengths[at]; left--; number++, place++) {
            CHECK(is_frame((Frame *)batch->arrays[REST_FRAMES] + place, frame_of(number)));
            CHECK(is_terminal(number) + batch->arrays[REST_TRUNCATED][place] == !left);
            if (batch->plan.window.needs_next)
                CHECK(is_frame((Frame *)batch->arrays[REST_NEXT_FRAMES] + place, next_frame_of(number)));
        }
    }
    happened(RAGGED_ROWS, filling->filled);
}

static void check_strings(const Batch *batch, const Filling *filling, const Heap *heap) {
    size_t end = 0;
    for (size_t at = 0; at < filling->filled; end += batch->strings[at++].length) {
        char expected[LONGEST_STRING];
        size_t length = string_of(batch->numbers[at], expected);
        CHECK(batch->strings[at].first == end && batch->strings[at].length == length);
        bool is_whole_string = !length || !memcmp(heap->bytes + end, expected, length);
        CHECK(is_whole_string);
    }
    CHECK(end == heap->size);
}

void batch_check(const Batch *batch, const Filling *filling) {
    const Plan *plan = &batch->plan;
    if (plan->is_ragged) check_rests(batch, filling);
    for (int index = 0; index < plan->output_count; index++)
        if (varies(&plan->outputs[index])) check_strings(batch, filling, &batch->heaps[index]);
    for (size_t at = 0; at < filling->filled; at++) {
        u64 number = batch->numbers[at];
        CHECK(is_frame(&batch->frames[at], frame_of(number)));
        if (plan->ring->episodic) {
            CHECK(batch->steps[at] <= number % EPISODE_STEPS && is_on_stride(batch->steps[at], plan->window.stride));
            if (!plan->is_ragged) check_window(batch, at);
        }
        if (!plan->has_annotations || !batch->has_annotation[at]) continue;
        CHECK(is_note_of(&batch->annotations[at], number));
        happened(NOTES_READ, 1);
    }
}

/* An heir has cut its episode, and has yet to end the stream, which is what those who wait for it watch. */
static bool is_half_ended(const Walk *walk) {
    const Stop *last = &walk->stops[walk->count - 1];
    return walk->count > 1 && last[-1].link & CUT && last->link & OPEN && !(last->step & TAIL);
}

size_t list_complete(const Ring *ring, const Window *window, u64 *ids) {
    Walker walker;
    walker_open(&walker, ring, &(Outlines){0});
    size_t count = 0;
    for (u64 slot = 0; slot < ring->capacity; slot++) {
        u64 id = LOAD(row_at(ring, slot)->stamp, relaxed);
        if (is_id(id) && walk_alone(&walker, window, id)->verdict == COMPLETE && !is_half_ended(walker.walks))
            ids[count++] = id;
    }
    walker_close(&walker);
    return count;
}
