/* Learners who take, as Reader.take does: find, copy, and mark. */
#include "recover/reap.h"
#include "ring/marks.h"
#include "test.h"

static void plan_take(Batch *batch, const Ring *ring) {
    Window episodes = {.after = 1, .frames = 1, .stride = FIRST_STEP_ONLY, .to_end = true};
    Window steps = {.after = 3, .frames = 1, .stride = 1};
    batch_plan(batch, ring, ring->back_pressure == FOR_EPISODES ? episodes : steps, false);
}

static bool is_untaken(const Handle *handle, u64 id) {
    Row *row = row_of(handle->ring, id);
    return holds(row, id) && !is_claimed_by(handle->ring, row, handle->consumer) && still_holds(row, id);
}

/* A search that comes back short has found every row that was there to take all the while. */
static void check_none_skipped(const Handle *handle, const Finding *finding, const u64 *earlier, size_t count) {
    for (const u64 *id = earlier; finding->found < finding->wanted && id < earlier + count; id++) {
        bool is_skipped = is_untaken(handle, *id);
        for (size_t at = 0; at < finding->found; at++) is_skipped &= finding->ids[at] != *id;
        CHECK(!is_skipped);
    }
}

static void for_each_step(const Handle *handle, const Batch *batch, size_t at, void note(int consumer, u64 number)) {
    for (u64 step = 0; step < (batch->plan.is_ragged ? batch->lengths[at] : 1); step++)
        note(handle->consumer, batch->numbers[at] + step);
}

/* As a take does that has a part of its batch, looks for the rest, and times out. */
static void give_back(Actor *actor, Handle *handle, const Plan *plan, const u64 *won, size_t count) {
    u64 rest[BATCH];
    Finding finding = {.plan = plan, .ids = rest, .wanted = BATCH};
    CHECK(IN_PIECES(take_find(handle, &actor->taker, &finding, small_effort(actor))) == OK);
    take_undo(handle, &plan->window, won, count);
}

/* Only while it acknowledges a row is that row in doubt, should it die. Returns how many it got. */
static size_t hold_and_acknowledge(Actor *actor, Handle *handle, const Batch *batch, size_t count) {
    const Window *window = &batch->plan.window;
    u64 steps[BATCH];
    bool contested;
    Status status = IN_PIECES(take_mark(handle, window, batch->ids, count, steps, &contested, small_effort(actor)));
    if (status != OK || contested) return 0;
    for (size_t at = 0; at < count; at++) {
        if (!is_over() && one_in(actor, 64)) die(actor);
        if (one_in(actor, 8)) usleep(200); /* so that others meet the hold */
        for_each_step(handle, batch, at, ledger_hold);
        CHECK(take_acknowledge(handle, window, &batch->ids[at], 1) == 1);
        for_each_step(handle, batch, at, ledger_deliver);
        for_each_step(handle, batch, at, ledger_release);
        CHECK(take_acknowledge(handle, window, &batch->ids[at], 1) == 0);
    }
    return count;
}

/* Returns how many it got. */
static size_t mark(Actor *actor, Handle *handle, const Batch *batch, size_t count, bool gives_back) {
    if (handle->acknowledges) return hold_and_acknowledge(actor, handle, batch, count);
    const Window *window = &batch->plan.window;
    u64 steps[BATCH], won[BATCH];
    bool contested;
    for (size_t at = 0; at < count; at++) for_each_step(handle, batch, at, ledger_hold);
    Status status = IN_PIECES(take_mark(handle, window, batch->ids, count, steps, &contested, small_effort(actor)));
    CHECK(status == OK || status == LOCKED);
    size_t got = 0;
    for (size_t at = 0; at < count; at++) {
        bool is_won = status == OK && !contested && steps[at];
        /* Another taker, who needs no lock for that, may just have passed over a window that a removal has broken. */
        bool may_be_broken = actor->scenario->has_removers && handle->ring->episodic;
        bool is_all_or_none = is_won || status != OK || contested || !handle->ring->back_pressure;
        CHECK(is_all_or_none || may_be_broken);
        if (is_won) won[got++] = batch->ids[at];
        if (is_won && gives_back) continue; /* writers may evict it first, so it stays in our hands */
        if (is_won) for_each_step(handle, batch, at, ledger_deliver);
        u64 copied = batch->plan.is_ragged ? batch->lengths[at] : 1;
        if (is_won) CHECK(steps[at] == copied);
        for_each_step(handle, batch, at, ledger_release);
    }
    if (gives_back) give_back(actor, handle, &batch->plan, won, got);
    return got;
}

static size_t take(Actor *actor, Handle *handle, Batch *batch, size_t least, bool gives_back) {
    const Ring *ring = handle->ring;
    /* A window waits for those before it, and a row that is given back is announced a moment later. */
    bool is_exact = !ring->episodic && !actor->scenario->gives_back && !handle->acknowledges;
    u64 ids[BATCH], earlier[ring->capacity];
    size_t count = is_exact ? list_complete(ring, &batch->plan.window, earlier) : 0, done = 0, got = 0;
    Finding finding = {.plan = &batch->plan, .ids = ids, .wanted = BATCH, .least = least};
    Status status = IN_PIECES(take_find(handle, &actor->taker, &finding, small_effort(actor)));
    CHECK(status == (finding.found < least ? ALL_TAKEN : OK));
    check_none_skipped(handle, &finding, earlier, count);
    if (status != OK) return 0;

    Filling filling;
    batch_open(batch, &filling);
    CHECK(IN_PIECES(fill_given(&filling, ids, finding.found, &done, small_effort(actor))) == OK);
    batch_check(batch, &filling);
    if (!ring->back_pressure || filling.filled == finding.found)
        got = mark(actor, handle, batch, filling.filled, gives_back);
    batch_close(batch, &filling);
    return got;
}

static void open_taker(Actor *actor, Handle *handle) {
    CHECK(handle_open(handle, &actor->ring, READING) == OK);
    handle->consumer = actor->consumer;
    handle->acknowledges = actor->scenario->has_consumers;
}

void be_taker(Actor *actor) {
    taker_close(&actor->taker); /* of its last life */
    if (is_over()) return;
    Handle handle;
    open_taker(actor, &handle);
    Batch batch;
    plan_take(&batch, &actor->ring);
    while (!is_over()) {
        if (one_in(actor, 16)) reap_the_dead(&actor->ring, small_effort(actor));
        bool gives_back = actor->scenario->gives_back && one_in(actor, 4);
        size_t got = take(actor, &handle, &batch, 1 + random_below(&actor->random, BATCH / 2), gives_back);
        happened(ROWS_TAKEN, got);
        if (!got) usleep(50);
    }
    handle_close(&handle);
}

void take_the_rest(Actor *actor) {
    Ring *ring = &actor->ring;
    Handle handle;
    open_taker(actor, &handle);
    Batch batch;
    plan_take(&batch, ring);
    if (actor->scenario->gives_back) take(actor, &handle, &batch, 1, true);
    while (take(actor, &handle, &batch, 1, false)) continue;
    u64 ids[ring->capacity];
    size_t count = list_complete(ring, &batch.plan.window, ids), left_behind = 0;
    for (size_t at = 0; at < count; at++) left_behind += is_untaken(&handle, ids[at]);
    CHECK(!left_behind);
    handle_close(&handle);
}
