/* Those who remove rows, and now and then all of them. */
#include "test.h"
#include "write/remove.h"

static void remove_some(Actor *actor, Handle *handle) {
    const Ring *ring = handle->ring;
    u64 ids[BATCH / 2], head = LOAD(ring->control->head, relaxed);
    bool was_there[COUNT_OF(ids)];
    for (size_t at = 0; at < COUNT_OF(ids); at++) { /* among them the next to be overwritten */
        ids[at] = head - 1 - random_below(&actor->random, ring->capacity);
        was_there[at] = holds(row_of(ring, ids[at]), ids[at]) && is_step(ring, row_of(ring, ids[at]));
    }
    NoteFilter own;
    note_filter_open(&own, ring);
    Removal removal = {.ids = ids, .count = COUNT_OF(ids), .filter = one_in(actor, 4) ? &own.filter : NULL};
    Status status = IN_PIECES(remove_steps(handle, &removal, small_effort(actor)));
    CHECK(status == OK || status == LOCKED);
    for (size_t at = 0; status == OK && !removal.filter && at < COUNT_OF(ids); at++)
        CHECK(!was_there[at] || !holds(row_of(ring, ids[at]), ids[at]));
    happened(REMOVALS_MADE, removal.removed);
}

void be_remover(Actor *actor) {
    if (is_over()) return;
    Handle handle;
    CHECK(handle_open(&handle, &actor->ring, READING) == OK);
    while (!is_over()) {
        Clearing clearing = {0};
        if (one_in(actor, 64))
            IN_PIECES(clear_ring(&handle, &clearing, small_effort(actor)));
        else
            remove_some(actor, &handle);
        usleep(100);
    }
    handle_close(&handle);
}
