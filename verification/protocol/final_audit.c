/* What must be true of a ring at rest, whoever died in it. */
#include "index/index.h"
#include "index/lock.h"
#include "recover/reap.h"
#include "ring/checksum.h"
#include "ring/slot.h"
#include "test.h"

static void audit_links(const Ring *ring, Row *row, u64 id) {
    u64 link = LOAD(links_of(row)->next, relaxed), successor = link & VALUE_BITS;
    u64 previous = LOAD(links_of(row)->previous, relaxed);
    CHECK(!(link & OPEN));
    if (holds(row_of(ring, successor), successor))
        CHECK(LOAD(links_of(row_of(ring, successor))->previous, relaxed) == id);
    if (holds(row_of(ring, previous), previous))
        CHECK((LOAD(links_of(row_of(ring, previous))->next, relaxed) & VALUE_BITS) == id);
}

static void audit_step(const Ring *ring, Row *row, u64 id) {
    u64 number;
    float priority;
    memcpy(&number, (char *)row + ring->columns[NUMBER].offset, sizeof number);
    CHECK(index_read(ring, 0, id, &priority));
    CHECK(priority == priority_of(number) || priority == 2 * priority_of(number));
    if (ring->has_packed) return;
    Frame frame;
    memcpy(&frame, value_in(row, &ring->columns[FRAME]), sizeof frame);
    CHECK(is_frame(&frame, frame_of(number)));
}

/* The masses are small whole numbers, so every sum is exact. */
static void audit_tree(const Ring *ring, int index) {
    const Tree *tree = &ring->trees[index];
    for (u64 slot = 0; slot < ring->capacity; slot++) {
        u64 id = LOAD(row_at(ring, slot)->stamp, relaxed);
        float priority, mass = index_read(ring, index, id, &priority) ? tree_mass(tree, priority) : 0;
        CHECK(tree_leaf(tree, slot)->mass[slot % FAN] == mass);
        CHECK(!mass || tree_leaf(tree, slot)->tag[slot % FAN] == tag_of(ring, id));
    }
    for (int level = 0; level + 1 < tree->levels; level++)
        for (u64 node = 0; node < tree->count[level]; node++) {
            float sum = 0;
            for (int child = 0; child < FAN; child++) sum += tree->nodes[level][node].mass[child];
            CHECK(tree->nodes[level + 1][node / FAN].mass[node % FAN] == sum);
        }
}

void audit(Actor *actor) {
    Ring *ring = &actor->ring;
    u64 claimed = steps_stored(ring), steps = 0; /* exact even before the dead are reaped */
    while (!reap_the_dead(ring, small_effort(actor))) continue;
    Handle handle;
    CHECK(handle_open(&handle, ring, READING) == OK);
    for (u64 slot = 0; slot < ring->capacity; slot++) {
        Row *row = row_at(ring, slot);
        u64 id = LOAD(row->stamp, relaxed);
        CHECK(!(id & BUSY));
        CHECK(!id || slot_of(ring, last_id_in(id)) == slot);
        if (!is_id(id)) continue;
        CHECK(!ring->on_disk || agrees_with_checksum(ring, row, id));
        if (ring->episodic) audit_links(ring, row, id);
        if (!is_step(ring, row)) continue;
        audit_step(ring, row, id);
        steps++;
    }
    CHECK(steps == claimed && steps == steps_stored(ring));
    Folding folding = {0};
    CHECK(IN_PIECES(index_enter(&handle, &folding, small_effort(actor))) == OK);
    for (int tree = 0; tree < ring->tree_count; tree++) audit_tree(ring, tree);
    lock_release(&handle);
    handle_close(&handle);
}
