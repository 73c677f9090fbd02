#include "index/index.h"

#include "index/dirty.h"
#include "index/lock.h"

static inline bool starts_window(const Ring *ring, const Tree *tree, Row *row) {
    return !ring->episodic || is_on_stride(LOAD(links_of(row)->step, relaxed), tree->stride);
}

static inline bool read_priority(const Ring *ring, int tree, Row *row, u32 tag, u64 *word) {
    *word = LOAD(priorities_of(ring, row)[tree], relaxed); /* ordered by the stamp or by the dirty bit */
    return *word >> 32 == tag && starts_window(ring, &ring->trees[tree], row);
}

bool index_read(const Ring *ring, int tree, u64 id, float *priority) {
    Row *row = row_of(ring, id);
    u64 word;
    if (!holds(row, id) || !read_priority(ring, tree, row, tag_of(ring, id), &word)) return false;
    return *priority = priority_in(word), true;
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
    for (u64 rest = bits; rest; rest &= rest - 1) prefetch(row_at(ring, first + (u64)__builtin_ctzll(rest)));

    for (int index = 0; index < ring->tree_count; index++) {
        Tree *tree = &ring->trees[index];
        float last_priority = -1, last_mass = 0; /* new rows mostly share the default priority */
        for (u64 rest = bits; rest; rest &= rest - 1) {
            u64 slot = first + (u64)__builtin_ctzll(rest);
            Row *row = row_at(ring, slot);
            u64 id = LOAD(row->stamp, acquire); /* pairs with slot_publish */
            u32 tag = tag_of(ring, id);
            u64 word;
            if (!is_id(id) || !read_priority(ring, index, row, tag, &word)) {
                tree_set(tree, slot, 0, 0, 0);
                continue;
            }
            float priority = priority_in(word);
            if (priority != last_priority) last_mass = tree_mass(tree, last_priority = priority);
            tree_set(tree, slot, tag, last_mass, word & INHERITED ? 0 : priority);
        }
    }
    FAULT_POINT("fold");
    for (u32 part = 0; part < 64; part += FAN)
        if (bits >> part & 0xffff) fold->changed[fold->count++] = (u32)first + part;
    if (fold->count > FOLD_BATCH - 64 / FAN) refresh_changed(fold);
}

/* False if the effort was spent first. */
static bool fold(Ring *ring, u64 *next_slot, Effort *effort) {
    Fold fold;
    fold.ring = ring;
    fold.count = 0;
    Drain drain = {fold_slots, &fold, effort, *next_slot, false};
    dirty_drain(ring, &drain);
    if (fold.count) refresh_changed(&fold);
    *next_slot = drain.next_slot;
    return !drain.has_stopped;
}

/* Lowers each default priority that follows the highest stored. A writer marks its row and then raises the default,
 * so either its raise comes after our store, or the fold here finds its row. That fold is short, as it follows one. */
static void lower_defaults(Ring *ring) {
    for (int index = 0; index < ring->tree_count; index++) {
        const Tree *tree = &ring->trees[index];
        if (!tree->keeps_peaks || default_priority(ring, index) <= MAX(tree_peak(tree), 1)) continue;
        atomic_store(&ring->control->highest[index], bits_of(MAX(tree_peak(tree), 1)));
        fold(ring, &(u64){0}, ENDLESS_EFFORT);
        raise_default_priority(ring, index, tree_peak(tree));
    }
}

/* `*is_fresh` unless it took so long that much may have been written meanwhile. */
static Status lock_and_fold(Handle *handle, Folding *folding, Effort *effort, bool *is_fresh) {
    Ring *ring = handle->ring;
    Status status = lock_acquire(handle, effort);
    if (status != OK) return status;
    /* A holder has died between our pieces, and what we folded before may be half changed. */
    if (folding->rebuilds != ring->control->rebuilds) *folding = (Folding){.rebuilds = ring->control->rebuilds};
    if (!fold(ring, &folding->next_slot, effort)) return folding->pieces++, lock_pause(handle, effort);
    *is_fresh = folding->pieces < 2;
    *folding = (Folding){0};
    return OK;
}

Status index_enter(Handle *handle, Folding *folding, Effort *effort) {
    bool is_fresh = false;
    Status status = lock_and_fold(handle, folding, effort, &is_fresh);
    if (status == OK && is_fresh) lower_defaults(handle->ring);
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

enum { UPDATES_AHEAD = 24 };

static inline void prefetch_update(const Ring *ring, int tree, u32 slot) {
    prefetch(row_at(ring, slot));
    prefetch(&priorities_of(ring, row_at(ring, slot))[tree]);
    prefetch(tree_leaf(&ring->trees[tree], slot)->mass);
    prefetch(tree_leaf(&ring->trees[tree], slot)->tag);
}

static Status update_some(Handle *handle, int index, WriteBack *back, Folding *folding, Effort *effort) {
    Ring *ring = handle->ring;
    Tree *tree = &ring->trees[index];
    const u64 *ids = back->ids + back->done;
    const float *priorities = (const float *)back->values + back->done;
    size_t total = MIN(back->count - back->done, (size_t)ROWS_A_LOCK), changed = 0, applied = 0, dropped = 0;
    u32 slots[ROWS_A_LOCK];
    float masses[ROWS_A_LOCK], highest = 0;
    /* All that can be done before the lock is. */
    for (size_t at = 0; at < total; at++) slots[at] = (u32)slot_of(ring, ids[at]);
    for (size_t at = 0; at < MIN(total, (size_t)UPDATES_AHEAD); at++) prefetch_update(ring, index, slots[at]);
    kernels->masses(priorities, total, tree->epsilon, tree->alpha, masses);

    bool lowers = tree->keeps_peaks && back->done + total == back->count;
    Status status = lowers ? lock_and_fold(handle, folding, effort, &lowers) : lock_acquire(handle, effort);
    if (status != OK) return status;
    for (size_t at = 0; at < total; at++) {
        Row *row = row_at(ring, slots[at]);
        if (at + UPDATES_AHEAD < total) prefetch_update(ring, index, slots[at + UPDATES_AHEAD]);
        if (!write_priority(ring, index, row, ids[at], priorities[at])) {
            dropped += ids[at] != NO_ROW;
            continue;
        }
        FAULT_POINT("update");
        applied++;
        highest = MAX(highest, priorities[at]);
        if (!starts_window(ring, tree, row)) continue;
        tree_set(tree, slots[at], tag_of(ring, ids[at]), masses[at], priorities[at]);
        slots[changed++] = slots[at];
    }
    tree_refresh(tree, slots, changed);
    raise_default_priority(ring, index, highest);
    if (lowers) lower_defaults(ring);
    count(handle, UPDATED, applied);
    count(handle, DROPPED, dropped);
    back->applied += applied;
    back->done += total;
    if (back->done < back->count && is_spent(effort, total)) return lock_pause(handle, effort);
    lock_release(handle);
    return OK;
}

/* A row that had no mass may have got one. */
static void announce_priorities(Ring *ring) {
    bell_count(&ring->control->bells[ARRIVALS], 1);
    bell_count(&ring->control->bells[ENDINGS], 1);
}

Status index_update(Handle *handle, int tree, WriteBack *back, Folding *folding, Effort *effort) {
    Status status;
    do status = update_some(handle, tree, back, folding, effort);
    while (status == OK && back->done < back->count);
    if (status == OK) announce_priorities(handle->ring);
    return status;
}

Status index_suggest(Handle *handle, WriteBack *back, Effort *effort) {
    Ring *ring = handle->ring;
    const float *const *priorities = back->values;
    for (; back->done < back->count && !is_spent(effort, 1); back->done++) {
        u64 id = back->ids[back->done], slot = slot_of(ring, id);
        bool landed = false;
        work_on(handle, slot);
        for (int tree = 0; tree < ring->tree_count; tree++) {
            if (!priorities[tree] || !write_priority(ring, tree, row_at(ring, slot), id, priorities[tree][back->done]))
                continue;
            FAULT_POINT("suggest");
            dirty_mark(ring, slot, 1);
            raise_default_priority(ring, tree, priorities[tree][back->done]);
            landed = true;
        }
        back->applied += landed;
        count(handle, landed ? UPDATED : DROPPED, 1);
    }
    work_done(handle);
    announce_priorities(ring);
    return back->done < back->count ? AGAIN : OK;
}
