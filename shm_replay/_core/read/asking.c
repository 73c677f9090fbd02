#include "read/asking.h"

#include "os/disk.h"
#include "ring/chunks.h"

enum { QUIET_GROUPS = 16, BRIDGED_BYTES = 4096 };

/* Neighbouring values, which make one request. */
typedef struct {
    const Ring *ring;
    const char *first, *end;
    size_t bytes; /* of all values so far */
} Request;

static void submit(const Request *request) {
    if (request->first == request->end) return;
    const Ring *ring = request->ring;
    ask_for_bytes(ring->values_fd, (size_t)(request->first - ring->areas[VALUES_FILE].base),
                  (size_t)(request->end - request->first));
}

static void extend_request(Request *request, const char *first, size_t size) {
    if (!size) return;
    if (first < request->first || first - request->end > BRIDGED_BYTES)
        submit(request), request->end = request->first = first;
    request->end = MAX(request->end, first + size);
    request->bytes += size;
}

static void ask_for_value(Request *request, const Row *row, const Column *column) {
    const Ring *ring = request->ring;
    if (column->apart) return extend_request(request, value_in(row, column), column->size);
    Packed place = place_in(row, column); /* it may be torn */
    if (!is_place_of(ring, column, place)) return;
    extend_request(request, ring->arena + place.first, before_the_end(ring, place));
    extend_request(request, ring->arena, place.length - before_the_end(ring, place));
}

static void ask_for_output(Request *request, const Output *output, const Walk *walk) {
    size_t first = output->where == AT_REST   ? walk->anchor
                   : output->where >= AT_EACH ? walk->first
                                              : stop_at(walk, output->where);
    if (first == NOWHERE) return;
    size_t last = output->where == AT_REST || output->what == TO_GO        ? walk->end - 1
                  : output->where >= AT_EACH || output->what == REWARD_SUM ? walk->last
                                                                           : first;
    size_t ahead = output->next + output->following, end = MIN(last + ahead + 1, walk->count);
    for (size_t at = first + ahead - MIN(first + ahead, output->frames - 1); at < end; at++)
        ask_for_value(request, walk->stops[at].row, output->column);
}

void ask_for_windows(Asker *asker, const Plan *plan, const Place *places, size_t count) {
    unsigned long reads = disk_reads();
    if (reads != asker->reads) *asker = (Asker){.reads = reads};
    if (asker->quiet_groups == QUIET_GROUPS) return;
    asker->quiet_groups++;
    const char *base = plan->ring->areas[VALUES_FILE].base;
    Request request = {plan->ring, base, base, 0};
    for (const Place *place = places; place < places + count; place++)
        for (const Output *output = plan->outputs; output < plan->outputs + plan->output_count; output++)
            if (is_in_values_file(plan, output)) ask_for_output(&request, output, place->walk);
    submit(&request);
}

void ask_for_rows(const Ring *ring, u64 first, u64 end, size_t most_bytes) {
    const char *base = ring->areas[VALUES_FILE].base;
    if (!base) return;
    Request request = {ring, base, base, 0};
    for (u64 ticket = first; ticket < end && request.bytes < most_bytes; ticket++) {
        Row *row = row_of(ring, ticket);
        if (!is_id(LOAD(row->stamp, relaxed))) continue; /* relaxed: it is only a hint */
        for (const Column *column = ring->columns; column < ring->columns + ring->column_count; column++)
            if (column->apart || is_in_arena(column)) ask_for_value(&request, row, column);
    }
    submit(&request);
}
