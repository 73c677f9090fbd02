#include "read/unfold.h"

#include "ring/chunks.h"

enum { PREFETCHED_PLACES = 4, PREFETCHED_BYTES = 256 };

/* A window's places in one output: so many positions, `pitch` apart, of the output's frames each. */
typedef struct {
    Packed *first;
    size_t positions, pitch;
} PlaceList;

static PlaceList places_of(const Gather *gather, int index, const Place *place) {
    const Plan *plan = gather->plan;
    const Output *output = &plan->outputs[index];
    Packed *array = (Packed *)gather->arrays[index];
    size_t frames = output->frames, positions = positions_of(plan, output);
    if (output->where == AT_REST)
        return (PlaceList){array + place->step * frames, rest_of(plan->ring, place->walk), frames};
    if (plan->time_major) return (PlaceList){array + place->row * frames, positions, gather->size * frames};
    return (PlaceList){array + place->row * positions * frames, positions, frames};
}

void prefetch_values(const Gather *gather, const Place *place) {
    const Ring *ring = gather->plan->ring;
    for (int index = 0; index < gather->plan->output_count; index++) {
        if (!varies(&gather->plan->outputs[index])) continue;
        PlaceList list = places_of(gather, index, place);
        for (size_t at = 0; at < MIN(list.positions, (size_t)PREFETCHED_PLACES); at++) {
            Packed value = list.first[at * list.pitch];
            if (value.first < ring->arena_size)
                prefetch_bytes(ring->arena + value.first, MIN(value.length, (u64)PREFETCHED_BYTES));
        }
    }
}

static bool make_room(const Gather *gather, Heaps *heaps, int index, size_t row, size_t more) {
    Heap *heap = &heaps->each[index];
    if (more <= heap->room - heap->size) return true;
    /* The rows to come are taken to be somewhat longer than those so far. Room that is not used costs nothing. */
    size_t least = heap->size + more, to_come = least / (row + 1) * (gather->size - row - 1);
    to_come = MIN(MAX(to_come + to_come / 4, to_come ? least / 2 : 0), 64 * least);
    return heaps->grow(heaps, index, least, least + to_come) || !(heaps->has_failed = true);
}

bool unfold_window(const Gather *gather, Heaps *heaps, const Place *place, u64 *copied) {
    const Plan *plan = gather->plan;
    for (int index = 0; index < plan->output_count; index++) {
        const Output *output = &plan->outputs[index];
        if (!varies(output)) continue;
        PlaceList list = places_of(gather, index, place);
#define FOR_EACH_VALUE                             \
    for (size_t at = 0; at < list.positions; at++) \
        for (Packed *value = list.first + at * list.pitch, *end = value + output->frames; value < end; value++)
        size_t more = 0;
        FOR_EACH_VALUE {
            if (!is_place_of(plan->ring, output->column, *value)) return false;
            more += value->length;
        }
        if (!make_room(gather, heaps, index, place->row, more)) return false;
        Heap *heap = &heaps->each[index];
        FOR_EACH_VALUE {
            if (value->length) arena_copy(plan->ring, *value, heap->bytes + heap->size);
            value->first = heap->size;
            heap->size += value->length;
        }
        *copied += more;
    }
    return true;
}

void heaps_settle(const Plan *plan, Heaps *heaps, bool keeps) {
    for (Heap *heap = heaps->each; heap < heaps->each + plan->output_count; heap++)
        heap->size = heap->kept = keeps ? heap->size : heap->kept;
}

void heaps_empty(const Plan *plan, Heaps *heaps) {
    for (int index = 0; plan->has_varying && index < plan->output_count; index++)
        heaps->each[index].size = heaps->each[index].kept = 0;
}
