#include "read/gather.h"

#include <math.h>
#include <stdlib.h>

#include "read/bulk.h"
#include "ring/chunks.h"
#include "ring/annotation.h"
#include "ring/random.h"

#define NOWHERE SIZE_MAX

void plan_finish(Plan *plan) {
    plan->plain = !plan->ring->episodic;
    plan->largest_packed = plan->row_bytes = 0;
    for (const Output *output = plan->outputs; output < plan->outputs + plan->output_count; output++) {
        bool packed = output->what == FIELD && output->column->packed;
        if (packed) plan->largest_packed = MAX(plan->largest_packed, packed_room(output->size));
        if (packed || output->what > HEADER || output->where != AT_ANCHOR || output->frames > 1) plan->plain = false;
        plan->row_bytes += output->size * output->frames * (plan->ragged ? 1 : positions_of(plan, output));
    }
}

bool gather_open(Gather *gather, const Plan *plan, char **arrays, size_t size) {
    *gather = (Gather){.plan = plan, .arrays = arrays, .size = size, .walk.ring = plan->ring};
    gather->in_bulk = size * plan->row_bytes >= LEAST_BULK_BATCH;
    gather->upcoming = row_at(plan->ring, 0);
    return !plan->largest_packed || (gather->scratch = malloc(plan->largest_packed));
}

void gather_close(Gather *gather) {
    walk_free(&gather->walk);
    free(gather->scratch);
}

static inline void copy_column(char *to, Row *const *rows, size_t count, size_t offset, size_t size) {
    for (size_t at = 0; at < count; at++) memcpy(to + at * size, (const char *)rows[at] + offset, size);
}

size_t gather_plain(Gather *gather, Row *const *rows, const u64 *ids, size_t count, size_t at) {
    const Plan *plan = gather->plan;
    for (int index = 0; index < plan->output_count; index++) {
        const Output *output = &plan->outputs[index];
        size_t offset = output->what == FIELD ? output->column->offset : 0, size = output->size;
        char *to = gather->arrays[index] + at * size;
        switch (size) { /* with a constant size, each copy is a move or two */
        case 1: copy_column(to, rows, count, offset, 1); break;
        case 4: copy_column(to, rows, count, offset, 4); break;
        case 8: copy_column(to, rows, count, offset, 8); break;
        case 16: copy_column(to, rows, count, offset, 16); break;
        case 24: copy_column(to, rows, count, offset, 24); break;
        case 32: copy_column(to, rows, count, offset, 32); break;
        default: copy_column(to, rows, count, offset, size);
        }
    }
    FAULT_POINT("gather");
    size_t held = 0;
    while (held < count && still_holds(rows[held], ids[held])) held++;
    return held;
}

static void pad(const Output *output, char *to, size_t size) {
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
static bool unpack(Gather *gather, const Column *column, Stop *stop, char *to) {
    if (stop->unpacked && stop->unpacked_from == column->offset) return memcpy(to, stop->unpacked, column->size);
    Packed place;
    memcpy(&place, (const char *)stop->row + column->offset, sizeof place);
    if (!still_holds(stop->row, stop->id) || !chunks_read(gather->walk.ring, place, gather->scratch, to, column->size))
        return false;
    stop->unpacked = to;
    stop->unpacked_from = column->offset;
    return true;
}

static inline void copy_frame(const Gather *gather, const Output *output, const Stop *stop, char *to) {
    size_t offset = output->column->offset;
    if (!gather->in_bulk || output->size < LEAST_BULK_VALUE)
        return copy_value(to, (const char *)stop->row + offset, output->size);
    const Row *upcoming = stop + 1 < gather->walk.stops + gather->walk.count ? stop[1].row : gather->upcoming;
    bulk_copy(to, (const char *)stop->row + offset, output->size, (const char *)upcoming + offset);
}

static inline bool copy_frames(Gather *gather, const Output *output, size_t index, char *to) {
    Stop *stops = gather->walk.stops;
    if ((index += output->next) >= gather->walk.count) return false;
    u64 earlier = MIN(step_index(&stops[index]), index);
    for (u64 back = output->frames; back--; to += output->size) {
        Stop *stop = &stops[index - MIN(back, earlier)];
        if (back > earlier && output->zero_frames)
            memset(to, 0, output->size);
        else if (!output->column->packed)
            copy_frame(gather, output, stop, to);
        else if (!unpack(gather, output->column, stop, to))
            return false;
    }
    return true;
}

static void sum_rewards(const Gather *gather, const Output *output, char *to) {
    const Walk *walk = &gather->walk;
    for (size_t element = 0; element < output->size / output->pad_size; element++) {
        double sum = 0;
        for (size_t position = walk->end; position-- > gather->plan->window.before;)
            sum = number_at(output, &walk->stops[walk->steps[position]], element) + gather->plan->gamma * sum;
        put_number(output, to, element, sum);
    }
}

/* One pass back from the episode's end serves the positions from `first` to `end`, which lie `pitch` apart. */
static void sum_to_go(const Gather *gather, const Output *output, size_t first, size_t end, char *to, size_t pitch) {
    const Walk *walk = &gather->walk;
    for (size_t element = 0; element < output->size / output->pad_size; element++) {
        double sum = 0;
        for (size_t index = walk->count, position = end; position > first && index--;) {
            const Stop *stop = &walk->stops[index];
            sum = number_at(output, stop, element) + (stop->link & LAST ? 0 : gather->plan->gamma * sum);
            if (index == walk->steps[position - 1]) put_number(output, to + (--position - first) * pitch, element, sum);
        }
    }
}

static float discount_after(const Gather *gather, const Stop *last) {
    double discount = last->step & TERMINAL ? 0 : 1;
    for (size_t position = gather->plan->window.before; position < gather->walk.end; position++)
        discount *= gather->plan->gamma;
    return (float)discount;
}

static inline bool put(Gather *gather, const Output *output, size_t index, char *to) {
    const Walk *walk = &gather->walk;
    if (index == NOWHERE) return pad(output, to, output->size * output->frames), true;
    Stop *stop = &walk->stops[index];
    switch (output->what) {
    case FIELD: return copy_frames(gather, output, index, to);
    case HEADER: memcpy(to, stop->row, output->size); break;
    case TRUNCATED: *to = ((const char *)stop->row)[output->column->offset] || stop->link & CUT; break;
    case REWARD_SUM: sum_rewards(gather, output, to); break;
    case TO_GO: /* those along a time axis are filled in by put_each */
        if (output->where == AT_ANCHOR)
            sum_to_go(gather, output, gather->plan->window.before, gather->plan->window.before + 1, to, 0);
        break;
    case DISCOUNT: *(float *)to = discount_after(gather, stop); break;
    case IS_REAL: *to = true; break;
    case IS_FIRST: *to = step_index(stop) == 0; break;
    case EPISODE: *(u64 *)to = stop->episode; break;
    case STEP: *(u64 *)to = step_index(stop); break;
    case LENGTH: *(u64 *)to = walk->end - gather->plan->window.before; break;
    case ANNOTATION:
        stop->annotation = output->column;
        if (!(stop->has_annotation = annotation_read(walk->ring, output->column, stop->id, to)))
            pad(output, to, output->size);
        break;
    case HAS_ANNOTATION:
        *to = stop->annotation == output->column ? stop->has_annotation
                                                 : annotation_read(walk->ring, output->column, stop->id, NULL);
        break;
    case WHAT_COUNT: break;
    }
    return true;
}

static bool put_each(Gather *gather, const Output *output, char *array, size_t at) {
    const Plan *plan = gather->plan;
    const Walk *walk = &gather->walk;
    size_t size = output->size * output->frames, pitch = plan->time_major ? gather->size * size : size;
    size_t first = 0, end = plan->window.before + plan->window.after;
    char *to = array + (plan->time_major ? at : at * positions_of(plan, output)) * size;
    if (plan->ragged) {
        first = walk->first, end = walk->end, pitch = size;
        to = array + gather->steps_done * size;
    }
    if (output->what == TO_GO && output->where == AT_EACH)
        sum_to_go(gather, output, walk->first, walk->end, to + (walk->first - first) * pitch, pitch);
    for (size_t position = first; position < end; position++) {
        if (output->where == AT_OTHERS && position == plan->window.before) continue;
        bool real = position >= walk->first && position < walk->end;
        if (!put(gather, output, real ? walk->steps[position] : NOWHERE, to)) return false;
        to += pitch;
    }
    return true;
}

/* The walk went to the episode's end, and for EPISODE_GOAL to its start. */
static size_t choose_goal(const Walk *walk, Goal goal, u64 *random) {
    size_t last = walk->count - 1 - (walk->ring->has_next && walk->count > walk->anchor + 1);
    size_t first = goal == FINAL_GOAL ? last : goal == FUTURE_GOAL ? walk->anchor : 0;
    return first + random_below(random, last - first + 1);
}

bool gather_window(Gather *gather, u64 id, size_t at, u64 *random) {
    const Plan *plan = gather->plan;
    Walk *walk = &gather->walk;
    if (!walk_window(walk, &plan->window, id)) return false;
    size_t steps = walk->end - walk->first, last = walk->steps[walk->end - 1];
    if (plan->ragged && steps > gather->steps_room - gather->steps_done) return false;
    size_t stop_for[WHERE_COUNT] = {
        [AT_ANCHOR] = walk->anchor,
        [AT_FIRST] = walk->steps[walk->first],
        [AT_LAST] = last,
        [AT_FOLLOWING] = walk->stops[last].link & LAST || last + 1 == walk->count ? NOWHERE : last + 1,
        [AT_GOAL] = plan->goal ? choose_goal(walk, plan->goal, random) : NOWHERE,
    };
    for (int index = 0; index < plan->output_count; index++) {
        const Output *output = &plan->outputs[index];
        char *array = gather->arrays[index];
        if (!(output->where >= AT_EACH
                  ? put_each(gather, output, array, at)
                  : put(gather, output, stop_for[output->where], array + at * output->size * output->frames)))
            return false;
    }
    if (gather->in_bulk) bulk_finish();
    FAULT_POINT("gather");
    if (!walk_still_holds(walk)) return false;
    gather->steps_done += steps;
    return true;
}
