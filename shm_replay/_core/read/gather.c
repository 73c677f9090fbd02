#include "read/gather.h"

#include <math.h>

#include "read/bulk.h"
#include "ring/annotation.h"
#include "ring/chunks.h"
#include "ring/random.h"

#define NOWHERE SIZE_MAX

void plan_finish(Plan *plan) {
    plan->is_plain = !plan->ring->episodic;
    for (const Output *output = plan->outputs; output < plan->outputs + plan->output_count; output++) {
        bool packed = output->what == FIELD && output->column->packed;
        if (packed) plan->largest_packed = MAX(plan->largest_packed, packed_room(output->size));
        if (packed || output->what > HEADER || output->where != AT_ANCHOR || output->frames > 1) plan->is_plain = false;
        plan->is_ragged |= output->where == AT_REST;
        plan->has_annotations |= output->what == ANNOTATION || output->what == HAS_ANNOTATION;
        *(output->where == AT_REST ? &plan->step_bytes : &plan->row_bytes) +=
            output->size * output->frames * positions_of(plan, output);
    }
}

static inline void copy_column(char *to, Row *const *rows, size_t count, size_t offset, size_t size) {
    for (size_t at = 0; at < count; at++) memcpy(to + at * size, (const char *)rows[at] + offset, size);
}

static inline void copy_of_each(const Output *output, char *to, Row *const *rows, size_t count) {
    size_t offset = output->what == FIELD ? output->column->offset : 0;
    switch (output->size) { /* with a constant size, each copy is a move or two */
    case 1: copy_column(to, rows, count, offset, 1); break;
    case 4: copy_column(to, rows, count, offset, 4); break;
    case 8: copy_column(to, rows, count, offset, 8); break;
    case 16: copy_column(to, rows, count, offset, 16); break;
    case 24: copy_column(to, rows, count, offset, 24); break;
    case 32: copy_column(to, rows, count, offset, 32); break;
    default: copy_column(to, rows, count, offset, output->size);
    }
}

void gather_plain(const Gather *gather, Row *const *rows, size_t count, size_t first) {
    for (int index = 0; index < gather->plan->output_count; index++) {
        const Output *output = &gather->plan->outputs[index];
        copy_of_each(output, gather->arrays[index] + first * output->size, rows, count);
    }
}

static void pad(const Output *output, char *to) {
    size_t size = output->size * output->frames;
    if (!size) return;
    copy_value(to, output->pad, output->pad_size);
    for (size_t done = output->pad_size; done < size; done *= 2) memcpy(to + done, to, MIN(done, size - done));
}

static double half_to_double(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size =
        exponent == 31 ? (fraction ? NAN : INFINITY) : ldexp(exponent ? fraction + 1024 : 2 * fraction, exponent - 25);
    return bits >> 15 ? -size : size;
}

static inline double number_at(const Output *output, const Stop *stop, size_t element) {
    const char *from = (const char *)stop->row + output->column->offset + element * output->item_size;
#define READ(type)                          \
    ({                                      \
        type value;                         \
        memcpy(&value, from, sizeof value); \
        value;                              \
    })
    size_t size = output->item_size;
    if (output->kind == 'f') return size == 4 ? READ(float) : size == 8 ? READ(double) : half_to_double(READ(uint16_t));
    if (output->kind == 'i')
        return (double)(size == 8   ? READ(int64_t)
                        : size == 4 ? READ(int32_t)
                        : size == 2 ? READ(int16_t)
                                    : READ(int8_t));
    return (double)(size == 8 ? READ(u64) : size == 4 ? READ(u32) : size == 2 ? READ(uint16_t) : READ(uint8_t));
#undef READ
}

static inline void put_number(const Output *output, char *to, size_t element, double value) {
    if (output->pad_size == sizeof(double))
        ((double *)to)[element] = value;
    else
        ((float *)to)[element] = (float)value;
}

/* A frame is unpacked once, however many stacks of the window show it. */
static bool unpack(const Gather *gather, const Column *column, const Stop *stop, Memo *memo, char *to) {
    if (memo->unpacked && memo->unpacked_from == column->offset) return memcpy(to, memo->unpacked, column->size);
    Packed packed;
    memcpy(&packed, (const char *)stop->row + column->offset, sizeof packed);
    if (!still_holds(stop->row, stop->id) ||
        !chunks_read(gather->plan->ring, packed, gather->scratch, to, column->size))
        return false;
    memo->unpacked = to;
    memo->unpacked_from = column->offset;
    return true;
}

static inline void copy_frame(const Gather *gather, const Output *output, const Walk *walk, size_t index, char *to) {
    size_t offset = output->column->offset;
    const char *from = (const char *)walk->stops[index].row + offset;
    if (!gather->in_bulk || output->size < LEAST_BULK_VALUE) return copy_value(to, from, output->size);
    const Row *upcoming = index + 1 < walk->count ? walk->stops[index + 1].row : gather->upcoming;
    bulk_copy(to, from, output->size, (const char *)upcoming + offset);
}

static inline bool copy_frames(const Gather *gather, const Output *output, const Place *place, size_t index, char *to) {
    const Walk *walk = place->walk;
    if ((index += output->next) >= walk->count) return false;
    if (output->frames == 1 && !output->column->packed) return copy_frame(gather, output, walk, index, to), true;
    u64 earlier = MIN(step_index(&walk->stops[index]), index);
    for (u64 back = output->frames; back--; to += output->size) {
        size_t frame = index - MIN(back, earlier);
        if (back > earlier && output->zero_frames)
            memset(to, 0, output->size);
        else if (!output->column->packed)
            copy_frame(gather, output, walk, frame, to);
        else if (!unpack(gather, output->column, &walk->stops[frame], &place->memos[frame], to))
            return false;
    }
    return true;
}

/* One pass back from the stop before `end` gives the sums from each of `steps` steps on, which go `pitch` apart. The
 * last of those steps is the stop `last`. */
static void put_sums(const Gather *gather, const Output *output, const Walk *walk, size_t end, size_t last,
                     size_t steps, char *to, size_t pitch) {
    for (size_t element = 0; element < output->size / output->pad_size; element++) {
        double sum = 0;
        for (size_t index = end, left = steps; left && index--;) {
            const Stop *stop = &walk->stops[index];
            sum = number_at(output, stop, element) + (stop->link & LAST ? 0 : gather->plan->gamma * sum);
            if (index <= last && !(stop->step & TAIL)) put_number(output, to + --left * pitch, element, sum);
        }
    }
}

static float discount_after(const Plan *plan, const Walk *walk) {
    double discount = walk->stops[walk->last].step & TERMINAL ? 0 : 1;
    for (u64 step = 0; step < walk->length; step++) discount *= plan->gamma;
    return (float)discount;
}

static bool put_annotation(const Ring *ring, const Output *output, const Stop *stop, Memo *memo, char *to) {
    Reading reading = annotation_read(ring, output->column, stop->id, to);
    memo->annotation = output->column;
    if (!(memo->has_annotation = reading == PRESENT)) pad(output, to);
    return reading != OUTRUN;
}

static inline __attribute__((always_inline)) bool put(const Gather *gather, const Output *output, What what,
                                                      const Place *place, size_t index, char *to) {
    const Ring *ring = gather->plan->ring;
    const Walk *walk = place->walk;
    const Stop *stop = &walk->stops[index];
    switch (what) {
    case FIELD: return copy_frames(gather, output, place, index, to);
    case HEADER: memcpy(to, stop->row, output->size); break;
    case TRUNCATED: *to = ((const char *)stop->row)[output->column->offset] || stop->link & CUT; break;
    case REWARD_SUM: put_sums(gather, output, walk, walk->last + 1, index, 1, to, 0); break;
    case TO_GO: /* those along a time axis are filled in by put_steps */
        if (output->where < AT_EACH) put_sums(gather, output, walk, walk->count, index, 1, to, 0);
        break;
    case DISCOUNT: *(float *)to = discount_after(gather->plan, walk); break;
    case IS_REAL: *to = true; break;
    case IS_FIRST: *to = step_index(stop) == 0; break;
    case EPISODE: *(u64 *)to = ring->episodic ? LOAD(links_of(stop->row)->episode, relaxed) : 0; break;
    case STEP: *(u64 *)to = step_index(stop); break;
    case LENGTH: *(u64 *)to = rest_of(ring, walk); break;
    case ANNOTATION: return put_annotation(ring, output, stop, &place->memos[index], to);
    case HAS_ANNOTATION:
        *to = place->memos[index].annotation == output->column
                  ? place->memos[index].has_annotation
                  : annotation_read(ring, output->column, stop->id, NULL) == PRESENT;
        break;
    case IS_CHOSEN: /* see filling_finish */
    case WHAT_COUNT: break;
    }
    return true;
}

static inline __attribute__((always_inline)) bool put_steps(const Gather *gather, const Output *output, What what,
                                                            const Place *place, char *array) {
    const Plan *plan = gather->plan;
    const Walk *walk = place->walk;
    size_t size = output->size * output->frames, pitch = plan->time_major ? gather->size * size : size;
    size_t first = walk->first, last = walk->last, before = walk->padding, after = plan->window.after - walk->length;
    size_t steps = plan->window.before - before + walk->length;
    char *to = array + (plan->time_major ? place->row : place->row * positions_of(plan, output)) * size;
    if (output->where == AT_REST) {
        steps = rest_of(plan->ring, walk), first = walk->anchor, last = first + steps - 1, before = after = 0;
        pitch = size, to = array + place->step * size;
    }
    for (; before; before--, to += pitch) pad(output, to);
    if (what == TO_GO && output->where != AT_OTHERS)
        put_sums(gather, output, walk, walk->count, last, steps, to, pitch);
    size_t left_out = output->where == AT_OTHERS ? walk->anchor : NOWHERE;
    /* Counting the steps too keeps a damaged row, whose flags belie its links, from leading past the array. */
    for (size_t index = first; index <= last && steps; index++) {
        if (walk->stops[index].step & TAIL) continue;
        steps--;
        if (index == left_out) continue;
        if (!put(gather, output, what, place, index, to)) return false;
        to += pitch;
    }
    for (; after; after--, to += pitch) pad(output, to);
    return true;
}

/* The walk went to the episode's end, and for EPISODE_GOAL to its start. */
static size_t choose_goal(const Gather *gather, const Place *place) {
    const Walk *walk = place->walk;
    Goal goal = gather->plan->goal;
    size_t last = walk->anchor + rest_of(gather->plan->ring, walk) - 1;
    size_t first = goal == FINAL_GOAL ? last : goal == FUTURE_GOAL ? walk->anchor : 0;
    return first + random_below(&(u64){gather->seed + place->row * RANDOM_STEP}, last - first + 1);
}

static inline size_t stop_at(const Gather *gather, const Place *place, Where where) {
    const Walk *walk = place->walk;
    switch (where) {
    case AT_ANCHOR: return walk->anchor;
    case AT_FIRST: return walk->first;
    case AT_LAST: return walk->last;
    case AT_GOAL: return choose_goal(gather, place);
    default: return walk->stops[walk->last].link & LAST || walk->last + 1 == walk->count ? NOWHERE : walk->last + 1;
    }
}

static inline __attribute__((always_inline)) void put_output(const Gather *gather, const Output *output, What what,
                                                             const Place *places, size_t count, char *array) {
    for (const Place *place = places; place < places + count; place++) {
        bool is_whole = true;
        if (output->where >= AT_EACH) {
            is_whole = put_steps(gather, output, what, place, array);
        } else {
            size_t index = stop_at(gather, place, output->where);
            char *to = array + place->row * output->size * output->frames;
            if (index == NOWHERE)
                pad(output, to);
            else
                is_whole = put(gather, output, what, place, index, to);
        }
        if (!is_whole) place->walk->verdict = LOST;
    }
}

void gather_windows(const Gather *gather, const Place *places, size_t count) {
    for (int index = 0; index < gather->plan->output_count; index++) {
        const Output *output = &gather->plan->outputs[index];
        if (output->what == FIELD) /* as a constant, so that most outputs get a loop without the switch */
            put_output(gather, output, FIELD, places, count, gather->arrays[index]);
        else
            put_output(gather, output, output->what, places, count, gather->arrays[index]);
    }
    if (gather->in_bulk) bulk_finish();
}
