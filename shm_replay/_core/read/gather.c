#include "read/gather.h"

#include "ring/bulk.h"
#include "read/columns.h"
#include "read/sums.h"
#include "ring/annotation.h"
#include "ring/chunks.h"

enum { LARGE_WINDOW = 8192 };

static inline size_t offset_of(const Output *output) { return output->what == FIELD ? output->column->offset : 0; }

void gather_plain(const Gather *gather, Row *const *rows, size_t count, size_t first) {
    for (int index = 0; index < gather->plan->output_count; index++) {
        const Output *output = &gather->plan->outputs[index];
        copy_column(gather->arrays[index] + first * output->size, output->size, (RowList){rows, sizeof *rows, count},
                    offset_of(output), output->size);
    }
}

static void pad_bytes(const Output *output, char *to, size_t size) {
    if (output->pads_with_zeros || !size) return (void)memset(to, 0, size);
    copy_value(to, output->pad, output->pad_size);
    for (size_t done = output->pad_size; done < size; done *= 2) memcpy(to + done, to, MIN(done, size - done));
}

/* Pads so many positions, and returns the one after them. */
static inline char *pad(const Output *output, char *to, size_t positions, size_t pitch) {
    size_t size = output->size * output->frames;
    if (positions && pitch == size) pad_bytes(output, to, positions * size);
    for (size_t at = 0; pitch != size && at < positions; at++) pad_bytes(output, to + at * pitch, size);
    return to + positions * pitch;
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
    if (!arena_unpack(gather->plan->ring, column, stop->row, stop->id, gather->scratch, to)) return false;
    memo->unpacked = to;
    memo->unpacked_from = column->offset;
    return true;
}

static inline void copy_frame(const Gather *gather, const Output *output, const Walk *walk, size_t index, char *to) {
    const char *from = value_in(walk->stops[index].row, output->column);
    if (!gather->in_bulk || output->size < LEAST_BULK_VALUE) return copy_value(to, from, output->size);
    const Row *upcoming = index + 1 < walk->count ? walk->stops[index + 1].row : gather->upcoming;
    bulk_copy(to, from, output->size, value_in(upcoming, output->column));
}

static inline bool copy_frames(const Gather *gather, const Output *output, const Place *place, size_t index, char *to) {
    const Walk *walk = place->walk;
    const Column *column = output->column;
    if (output->following && walk->stops[index].link & LAST) return memset(to, 0, output->size);
    if ((index += output->next + output->following) >= walk->count) return false;
    if (output->frames == 1 && !column->packed && !column->annotation)
        return copy_frame(gather, output, walk, index, to), true;
    u64 earlier = MIN(step_index(&walk->stops[index]), index);
    for (u64 back = output->frames; back--; to += output->size) {
        size_t frame = index - MIN(back, earlier);
        const Stop *stop = &walk->stops[frame];
        if (back > earlier && output->zero_frames)
            memset(to, 0, output->size);
        else if (!column->packed && !column->annotation)
            copy_frame(gather, output, walk, frame, to);
        else if (column->packed ? !unpack(gather, column, stop, &place->memos[frame], to)
                                : value_read(gather->plan->ring, column, stop->row, stop->id, to) != PRESENT)
            return false;
    }
    return true;
}

/* As put_sums, for values that can be rewritten. Each is copied whole, so that its elements are of one version. */
static bool put_changing_sums(const Gather *gather, const Output *output, const Walk *walk, size_t end,
                              const double *known, size_t last, size_t steps, char *to, size_t pitch) {
    size_t elements = elements_of(output);
    double *sums = (double *)gather->scratch;
    char *value = (char *)(sums + elements);
    for (size_t element = 0; element < elements; element++) sums[element] = known ? known[element] : 0;
    for (size_t index = end; steps && index--;) {
        const Stop *stop = &walk->stops[index];
        if (stop->step & TAIL) continue;
        Reading reading = value_read(gather->plan->ring, output->column, stop->row, stop->id, value);
        if (reading == OUTRUN) return false;
        if (reading == ABSENT) memset(value, 0, output->column->size); /* a row that stands in for a tail */
        steps -= index <= last;
        for (size_t element = 0; element < elements; element++) {
            sums[element] =
                return_from(number_in(output, value, element), stop->link, gather->plan->gamma, sums[element]);
            if (index <= last) put_number(output, to + steps * pitch, element, sums[element]);
        }
    }
    return true;
}

/* One pass back from the stop `end` gives the sums from each of `steps` steps on, which go `pitch` apart. The last of
 * those steps is the stop `last`. If `known` is not null, it has the sums from `end` on. */
static ALWAYS_INLINE bool put_sums(const Gather *gather, const Output *output, const Walk *walk, size_t end,
                                   const double *known, size_t last, size_t steps, char *to, size_t pitch) {
    if (output->column->annotation) return put_changing_sums(gather, output, walk, end, known, last, steps, to, pitch);
    for (size_t element = 0; element < elements_of(output); element++) {
        double sum = known ? known[element] : 0;
        for (size_t index = end, left = steps; left && index--;) {
            const Stop *stop = &walk->stops[index];
            double reward = number_in(output, stored_value(output, stop->row), element);
            sum = return_from(reward, stop->link, gather->plan->gamma, sum);
            if (index <= last && !(stop->step & TAIL)) put_number(output, to + --left * pitch, element, sum);
        }
    }
    return true;
}

/* A walk that has an outline ends at a milestone. */
static bool put_returns(const Gather *gather, const Output *output, const Walk *walk, size_t last, size_t steps,
                        char *to, size_t pitch) {
    if (!walk->outline) return put_sums(gather, output, walk, walk->end, NULL, last, steps, to, pitch);
    const Milestone *milestone =
        milestone_before(gather->outlines, walk->outline, step_index(&walk->stops[walk->end - 1]));
    return milestone && put_sums(gather, output, walk, walk->end - 1, milestone->returns + output->first_return, last,
                                 steps, to, pitch);
}

static inline float discount_after(const Plan *plan, const Walk *walk) {
    double discount = walk->stops[walk->last].step & TERMINAL ? 0 : 1;
    for (u64 step = 0; step < walk->length; step++) discount *= plan->gamma;
    return (float)discount;
}

static bool put_annotation(const Ring *ring, const Output *output, const Stop *stop, Memo *memo, char *to) {
    Reading reading = annotation_read(ring, output->column, stop->id, to);
    memo->annotation = output->column;
    if (!(memo->has_annotation = reading == PRESENT)) pad_bytes(output, to, output->size);
    return reading != OUTRUN;
}

static ALWAYS_INLINE bool put(const Gather *gather, const Output *output, What what, const Place *place, size_t index,
                              char *to) {
    const Ring *ring = gather->plan->ring;
    const Walk *walk = place->walk;
    const Stop *stop = &walk->stops[index];
    switch (what) {
    case FIELD: return copy_frames(gather, output, place, index, to);
    case HEADER: memcpy(to, stop->row, output->size); break;
    case TRUNCATED: *to = ((const char *)stop->row)[output->column->offset] || stop->link & CUT; break;
    case REWARD_SUM: return put_sums(gather, output, walk, walk->last + 1, NULL, index, 1, to, 0);
    case TO_GO: return put_returns(gather, output, walk, index, 1, to, 0);
    case DISCOUNT: *(float *)to = discount_after(gather->plan, walk); break;
    case IS_REAL: *to = true; break;
    case IS_FIRST: *to = step_index(stop) == 0; break;
    case HAS_FOLLOWING: *to = !(stop->link & LAST) || stop->step & TERMINAL; break;
    case ID: *(u64 *)to = stop->id; break;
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

/* Whether each value is just bytes of one row. */
static inline bool is_column(const Gather *gather, const Output *output) {
    if (output->what != FIELD) return output->what == HEADER;
    return output->frames == 1 && !output->following && !output->column->packed && !output->column->annotation &&
           !output->column->apart && !(gather->in_bulk && output->size >= LEAST_BULK_VALUE);
}

static ALWAYS_INLINE bool put_steps(const Gather *gather, const Output *output, What what, const Place *place,
                                    char *array) {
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
    to = pad(output, to, before, pitch);
    size_t left_out = output->where == AT_OTHERS ? walk->anchor : NOWHERE;
    pad(output, to + (steps - (left_out != NOWHERE)) * pitch, after, pitch);

    if (what == TO_GO) return left_out != NOWHERE || put_returns(gather, output, walk, last, steps, to, pitch);
    if (what == IS_REAL && pitch == 1) return memset(to, true, steps - (left_out != NOWHERE));
    bool has_no_tails = last - first + 1 == steps;
    if (what == FIELD && has_no_tails && left_out == NOWHERE && is_column(gather, output)) {
        if (last + output->next >= walk->count) return false;
        RowList rows = {&walk->stops[first + output->next].row, sizeof(Stop), steps};
        return copy_column(to, pitch, rows, output->column->offset, size), true;
    }
    /* Counting the steps too keeps a damaged row, whose flags belie its links, from leading past the array. */
    if (left_out != NOWHERE) steps--;
    for (size_t index = first; index <= last && steps; index++) {
        if (walk->stops[index].step & TAIL || index == left_out) continue;
        if (!put(gather, output, what, place, index, to)) return false;
        to += pitch, steps--;
    }
    return true;
}

/* The output is a copy, so that the compiler need not read it again after every store. */
static ALWAYS_INLINE void put_output(const Gather *gather, const Output output, What what, const Place *places,
                                     size_t count, char *array) {
    const Place *place = places, *end = places + count;
    for (; output.where >= AT_EACH && place < end; place++)
        if (!put_steps(gather, &output, what, place, array)) place->walk->verdict = LOST;
    for (size_t size = output.size * output.frames; place < end; place++) {
        size_t index = stop_at(place->walk, output.where);
        if (index == NOWHERE)
            pad_bytes(&output, array + place->row * size, size);
        else if (!put(gather, &output, what, place, index, array + place->row * size))
            place->walk->verdict = LOST;
    }
}

static ALWAYS_INLINE void put_column(const Output *output, Where where, const Place *places, size_t count,
                                     char *array) {
    Row *rows[GROUP];
    for (size_t at = 0, next = output->next; at < count; at++) {
        Walk *walk = places[at].walk;
        size_t index = stop_at(walk, where) + next;
        if (index >= walk->count) walk->verdict = LOST, index = 0;
        rows[at] = walk->stops[index].row;
    }
    copy_column(array + places->row * output->size, output->size, (RowList){rows, sizeof *rows, count},
                offset_of(output), output->size);
}

static inline bool is_one_float(const Output *output) {
    return output->kind == 'f' && output->item_size == sizeof(float) && output->size == sizeof(float);
}

static inline Output as_one_float(Output output) {
    output.kind = 'f', output.size = output.item_size = output.pad_size = sizeof(float), output.frames = 1;
    return output;
}

/* The commonest outputs have loops of their own, in which all that is known of them is a constant. */
static void put_outputs(const Gather *gather, const Place *places, size_t count) {
    for (int index = 0; index < gather->plan->output_count; index++) {
        const Output *output = &gather->plan->outputs[index];
        char *array = gather->arrays[index];
        if (is_column(gather, output) && output->where == AT_ANCHOR)
            put_column(output, AT_ANCHOR, places, count, array);
        else if (is_column(gather, output) && output->where == AT_LAST)
            put_column(output, AT_LAST, places, count, array);
        else if (output->what == FIELD)
            put_output(gather, *output, FIELD, places, count, array);
        else if (output->what == TRUNCATED)
            put_output(gather, *output, TRUNCATED, places, count, array);
        else if (output->what == DISCOUNT)
            put_output(gather, *output, DISCOUNT, places, count, array);
        else if (output->what == REWARD_SUM && is_one_float(output))
            put_output(gather, as_one_float(*output), REWARD_SUM, places, count, array);
        else
            put_output(gather, *output, output->what, places, count, array);
    }
}

/* Large windows go one at a time, so that a frame which several outputs show is still in the cache. */
void gather_windows(const Gather *gather, const Place *places, size_t count) {
    size_t each = gather->plan->row_bytes + gather->plan->step_bytes < LARGE_WINDOW ? count : 1;
    Gather own = *gather;
    for (size_t at = 0; at < count; at += each) {
        own.upcoming = at + each < count ? places[at + each].walk->stops->row : gather->upcoming;
        put_outputs(&own, places + at, each);
    }
    if (gather->in_bulk) bulk_finish();
}
