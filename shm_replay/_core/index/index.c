#include "index/index.h"

#include <stdlib.h>

#include "index/dirty.h"
#include "index/lock.h"

static inline bool starts_window(const Ring *ring, const Tree *tree, Row *row) {
    if (!ring->episodic) return true;
    u64 step = LOAD(links_of(row)->step, relaxed);
    return !(step & TAIL) && (tree->stride == 1 || (step & VALUE_BITS) % tree->stride == 0);
}

static inline bool read_priority(const Ring *ring, int tree, Row *row, u32 tag, float *priority) {
    u64 word = LOAD(priorities_of(ring, row)[tree], relaxed); /* ordered by the stamp or by the dirty bit */
    *priority = float_of((u32)word);
    return word >> 32 == tag && starts_window(ring, &ring->trees[tree], row);
}

bool index_read(const Ring *ring, int tree, u64 id, float *priority) {
    Row *row = row_of(ring, id);
    return holds(row, id) && read_priority(ring, tree, row, tag_of(ring, id), priority);
}

enum { FOLD_BATCH = 256 };
typedef struct {
    Ring *ring;
    size_t count;
    u32 changed[FOLD_BATCH]; /* one slot of each leaf node that was touched */
} Fold;

static void refresh_changed(Fold *fold) {
    u32 slots[FOLD_BATCH];
    for (int tree = 0; tree < fold->ring->tree_count; tree++) {
        memcpy(slots, fold->changed, fold->count * sizeof *slots);
        tree_refresh(&fold->ring->trees[tree], slots, fold->count);
    }
    fold->count = 0;
}

/* A row that is being replaced may be read wrongly here; its writer then marks the slot again. */
static void fold_slots(void *context, u64 first, u64 bits) {
    Fold *fold = context;
    Ring *ring = fold->ring;
    if (first + 64 > ring->capacity) bits &= ((u64)1 << (ring->capacity - first)) - 1;
    for (u64 rest = bits; rest; rest &= rest - 1) __builtin_prefetch(row_at(ring, first + (u64)__builtin_ctzll(rest)));

    for (int index = 0; index < ring->tree_count; index++) {
        Tree *tree = &ring->trees[index];
        float last_priority = -1, last_mass = 0; /* new rows mostly share the default priority */
        for (u64 rest = bits; rest; rest &= rest - 1) {
            u64 slot = first + (u64)__builtin_ctzll(rest);
            Row *row = row_at(ring, slot);
            u64 id = LOAD(row->stamp, acquire); /* pairs with slot_publish */
            u32 tag = tag_of(ring, id);
            float priority;
            if (!is_id(id) || !read_priority(ring, index, row, tag, &priority)) {
                tree_set(tree, slot, 0, 0, 0);
                continue;
            }
            if (priority != last_priority) last_mass = tree_mass(tree, last_priority = priority);
            tree_set(tree, slot, tag, last_mass, priority);
        }
    }
    FAULT_POINT("fold");
    for (u32 part = 0; part < 64; part += FAN)
        if (bits >> part & 0xffff) fold->changed[fold->count++] = (u32)first + part;
    if (fold->count > FOLD_BATCH - 64 / FAN) refresh_changed(fold);
}

static void fold(Ring *ring) {
    Fold fold;
    fold.ring = ring;
    fold.count = 0;
    dirty_drain(ring, fold_slots, &fold);
    if (fold.count) refresh_changed(&fold);
}

/* Folds, and lowers each default priority that follows the highest stored. A writer marks its row and then
 * raises the default, so either its raise comes after our store, or the second fold finds its row. */
static void catch_up(Ring *ring) {
    fold(ring);
    for (int index = 0; index < ring->tree_count; index++) {
        const Tree *tree = &ring->trees[index];
        if (!tree->keeps_peaks || default_priority(ring, index) <= MAX(tree_peak(tree), 1)) continue;
        atomic_store(&ring->control->highest[index], bits_of(MAX(tree_peak(tree), 1)));
        fold(ring);
        raise_default_priority(ring, index, tree_peak(tree));
    }
}

Status index_enter(Handle *handle, bool patient) {
    Status status = lock_acquire(handle, patient);
    if (status == OK) catch_up(handle->ring);
    return status;
}

/* The tag makes the swap fail once the slot's next row has its own priority, however late we are. */
static inline bool write_priority(const Ring *ring, int tree, Row *row, u64 id, float priority) {
    if (!holds(row, id) || !is_step(ring, row)) return false;
    u32 tag = tag_of(ring, id);
    Word *word = &priorities_of(ring, row)[tree];
    u64 seen = LOAD(*word, relaxed);
    FAULT_POINT("priority");
    while (seen >> 32 == tag)
        if (SWAP_IF(*word, seen, tagged(tag, bits_of(priority)))) return true;
    return false;
}

Status index_update(Handle *handle, int index, const u64 *ids, const float *priorities, size_t total, bool patient,
                    u64 *applied) {
    Ring *ring = handle->ring;
    Tree *tree = &ring->trees[index];
    u32 *slots = malloc(total * (sizeof(u32) + sizeof(float)) + 1);
    if (!slots) return NO_MEMORY;
    float *masses = (float *)(slots + total), highest = 0;
    /* All that can be done before the lock is. */
    for (size_t at = 0; at < total; at++) {
        u64 slot = slots[at] = (u32)slot_of(ring, ids[at]);
        __builtin_prefetch(row_at(ring, slot), 1);
        __builtin_prefetch(tree_leaf(tree, slot), 1);
    }
    kernels->masses(priorities, total, tree->epsilon, tree->alpha, masses);

    Status status = lock_acquire(handle, patient);
    if (status == OK) {
        size_t changed = 0;
        *applied = 0;
        for (size_t at = 0; at < total; at++) {
            Row *row = row_at(ring, slots[at]);
            if (!write_priority(ring, index, row, ids[at], priorities[at])) continue;
            FAULT_POINT("update");
            ++*applied;
            highest = MAX(highest, priorities[at]);
            if (!starts_window(ring, tree, row)) continue;
            tree_set(tree, slots[at], tag_of(ring, ids[at]), masses[at], priorities[at]);
            slots[changed++] = slots[at];
        }
        tree_refresh(tree, slots, changed);
        raise_default_priority(ring, index, highest);
        if (tree->keeps_peaks) catch_up(ring);
        lock_release(handle);
        count(handle, UPDATED, *applied);
        count(handle, DROPPED, total - *applied);
    }
    free(slots);
    return status;
}

u64 index_suggest(Handle *handle, const u64 *ids, const float *const *priorities, size_t total) {
    Ring *ring = handle->ring;
    u64 applied = 0;
    for (size_t at = 0; at < total; at++) {
        u64 slot = slot_of(ring, ids[at]);
        bool landed = false;
        work_on(handle, slot);
        for (int tree = 0; tree < ring->tree_count; tree++) {
            if (!priorities[tree] || !write_priority(ring, tree, row_at(ring, slot), ids[at], priorities[tree][at]))
                continue;
            FAULT_POINT("suggest");
            dirty_mark(ring, slot, 1);
            raise_default_priority(ring, tree, priorities[tree][at]);
            landed = true;
        }
        applied += landed;
    }
    work_done(handle);
    count(handle, UPDATED, applied);
    count(handle, DROPPED, total - applied);
    return applied;
}
