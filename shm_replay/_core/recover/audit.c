/* What looks wrong once is only a suspect: a writer may be yet to mark its row, and the lock's holder may have
 * drained a mark, or not yet reached a sum. A suspect is reported if it looks wrong in the same way
 * in every one of several rounds. Before each, every call that was under way has ended, and the lock is free on
 * both sides of the look. Loads are relaxed unless they say otherwise: a stale value is looked at again. */
#include "recover/audit.h"

#include "ring/checksum.h"
#include "ring/chunks.h"
#include "index/tree.h"
#include "ring/marks.h"

enum { ROUNDS = 8, MOST_SUSPECTS = 512, SPINS = 200, NAPS = 100, NAP_MICROSECONDS = 200 };
#define TOLERANCE 1e-5

typedef struct {
    Flaw flaw;
    int tree, level;
    u64 index;
    u64 witness; /* what the verdict rests on: if it changes, all is in motion and the suspect is dropped */
} Suspect;

typedef struct {
    const Ring *ring;
    Audit *audit;
    int naps_left; /* a stopped or dead process is waited for only so long */
    char *scratch, *value;
    size_t count;
    Suspect suspects[MOST_SUSPECTS];
} Auditor;

static void report(Auditor *auditor, Flaw flaw, u64 slot) {
    if (!auditor->audit->count[flaw]++) auditor->audit->slot[flaw] = slot;
}

static u32 peek_bits(const void *place) { return __atomic_load_n((const u32 *)place, __ATOMIC_RELAXED); }
static float peek(const float *place) { return float_of(peek_bits(place)); }

static bool is_near(double found, double expected) {
    return found == expected || (isfinite(expected) && fabs(found - expected) <= TOLERANCE * expected);
}

static bool is_issued(const Ring *ring, u64 id) { return id < LOAD(ring->control->head, relaxed); }
static bool is_priority(u64 word, u32 tag) { return word >> 32 == tag && priority_in(word) < INFINITY; }

static bool has_bad_stamp(const Ring *ring, Suspect *suspect) {
    /* Pairs with slot_take and slot_publish, before which the seat and the head were changed. */
    u64 stamp = suspect->witness = LOAD(row_at(ring, suspect->index)->stamp, acquire);
    if (stamp & BUSY) return LOAD(seat_of(ring, stamp)->working, relaxed) != suspect->index + 1;
    if (!stamp) return false;
    if (!last_id_in(stamp)) return true;
    return slot_of(ring, last_id_in(stamp)) != suspect->index || !is_issued(ring, last_id_in(stamp));
}

bool has_bad_header(const Ring *ring, Row *row, u64 id) {
    u32 tag = tag_of(ring, id);
    bool is_bad = LOAD(row->hits, relaxed) >> 32 != tag;
    for (int consumer = 0; consumer < ring->consumer_count; consumer++)
        is_bad |= LOAD(*mark_of(ring, row, consumer), relaxed) >> 32 != tag;
    for (int tree = 0; tree < ring->tree_count; tree++) {
        u64 word = LOAD(priorities_of(ring, row)[tree], relaxed);
        is_bad |= !is_priority(word, tag) || (word & INHERITED && !ring->trees[tree].keeps_peaks);
    }
    return is_bad;
}

static bool read_place(const Ring *ring, u64 id, LinkValues *links, u32 *stream) {
    Row *row = row_of(ring, id);
    if (!read_links(row, id, links)) return false;
    *stream = LOAD(row->stream, relaxed);
    return still_holds(row, id);
}

/* A link to a row that is gone proves nothing. A link that is wrong is then caught from its other end. */
static bool has_bad_links(const Ring *ring, u64 id) {
    LinkValues own, other;
    u32 stream, other_stream;
    if (!read_place(ring, id, &own, &stream)) return false;
    u64 index = own.step & VALUE_BITS, next = successor_in(own.next);
    if ((index == 0) != (own.episode == id) || (index && !own.previous) || (own.step & TAIL && !ring->has_next) ||
        own.previous >= id || own.episode > id || !is_issued(ring, next))
        return true;
    if (read_place(ring, own.previous, &other, &other_stream) && !(other.next & OPEN) && other.next & VALUE_BITS &&
        (other.next & VALUE_BITS) != id)
        return true;
    if (!read_place(ring, next, &other, &other_stream)) return false;
    bool ends = ring->has_next ? own.step & TAIL : own.next & LAST;
    return other.previous != id || other_stream != stream || (other.step & VALUE_BITS) != (ends ? 0 : index + 1) ||
           (!ends && other.episode != own.episode);
}

static bool owns(const Ring *ring, u64 id, Packed place) {
    if (!place.length) return true;
    if (ring->reservoir) return (place.first + place.length - 1) / ring->most_row_bytes == slot_of(ring, id);
    for (u64 chunk = place.first / CHUNK_PAYLOAD; chunk < chunks_for(place.first + place.length); chunk++)
        if (LOAD(ring->owners[chunk % ring->chunk_count], relaxed) != id) return false;
    return true;
}

/* Only right if the row still holds afterwards. */
static bool has_bad_packing(Auditor *auditor, Row *row, u64 id) {
    const Ring *ring = auditor->ring;
    for (const Column *column = ring->columns; column < ring->columns + ring->column_count; column++) {
        if (!is_in_arena(column)) continue;
        Packed place = place_in(row, column);
        if (!is_place_of(ring, column, place) || !owns(ring, id, place)) return true;
        bool is_stored = place.length || column->has_next || is_step(ring, row); /* a tail has only next values */
        if (column->packed && is_stored && !arena_unpack(ring, column, row, id, auditor->scratch, auditor->value))
            return true;
    }
    return false;
}

static bool is_marked(const Ring *ring, int level, u64 index) {
    return atomic_load(&ring->dirty.words[level][index / 64]) >> index % 64 & 1; /* pairs with dirty_mark and drain */
}

static bool has_bad_leaf(const Ring *ring, Suspect *suspect) {
    const Tree *tree = &ring->trees[suspect->tree];
    u64 slot = suspect->index, id = 0, word = 0;
    float expected = 0;
    if (slot < ring->capacity) {
        Row *row = row_at(ring, slot);
        id = LOAD(row->stamp, acquire); /* pairs with slot_publish */
        if (id & BUSY || is_marked(ring, 0, slot)) return false;
        word = LOAD(priorities_of(ring, row)[suspect->tree], relaxed);
        u64 step = ring->episodic ? LOAD(links_of(row)->step, relaxed) : 0;
        if (is_id(id) && (!still_holds(row, id) || !is_priority(word, tag_of(ring, id)))) return false;
        if (is_id(id) && is_on_stride(step, tree->stride)) expected = tree_mass(tree, priority_in(word));
    }
    suspect->witness = id * 0x9e3779b97f4a7c15 + word;
    const Node *leaf = tree_leaf(tree, slot);
    return !is_near(peek(&leaf->mass[slot % FAN]), expected) ||
           (expected > 0 && peek_bits(&leaf->tag[slot % FAN]) != tag_of(ring, id));
}

static float zero_to_infinity(float least) { return least == 0 ? INFINITY : least; }

/* Compares a node with what its parent says of it. */
static bool has_bad_sum(const Ring *ring, const Suspect *suspect) {
    const Tree *tree = &ring->trees[suspect->tree];
    double sum = 0;
    float least = INFINITY;
    for (int child = 0; suspect->index < tree->count[suspect->level] && child < FAN; child++) {
        const Node *node = &tree->nodes[suspect->level][suspect->index];
        float below = zero_to_infinity(peek(suspect->level ? &node->least[child] : &node->mass[child]));
        sum += peek(&node->mass[child]);
        least = MIN(least, below);
    }
    const Node *parent = &tree->nodes[suspect->level + 1][suspect->index / FAN];
    return !is_near(peek(&parent->mass[suspect->index % FAN]), sum) ||
           !is_near(zero_to_infinity(peek(&parent->least[suspect->index % FAN])), least);
}

/* Marks that the level above does not lead to would never be folded. */
static bool has_bad_mark(const Ring *ring, const Suspect *suspect) {
    Word *word = &ring->dirty.words[suspect->level][suspect->index]; /* pairs with dirty_mark and drain */
    return atomic_load(word) && !is_marked(ring, suspect->level + 1, suspect->index) && atomic_load(word);
}

static bool looks_wrong(const Ring *ring, Suspect *suspect) {
    switch (suspect->flaw) {
    case BAD_STAMP: return has_bad_stamp(ring, suspect);
    case BAD_LEAF: return has_bad_leaf(ring, suspect);
    case BAD_SUM: return has_bad_sum(ring, suspect);
    default: return has_bad_mark(ring, suspect);
    }
}

/* How many slots lie under one entry of a level. */
static u64 width_of(Flaw flaw, int level) {
    return flaw == BAD_SUM ? (u64)FAN << 4 * level : flaw == BAD_MARK ? (u64)64 << 6 * level : 1;
}

static bool nap(Auditor *auditor) {
    if (!auditor->naps_left) return false;
    auditor->naps_left--;
    sleep_for(NAP_MICROSECONDS);
    return true;
}

/* Pairs with work_done and lock_release: all that was done before the word was cleared is then seen. */
static bool await_zero(Auditor *auditor, Word *word) {
    do
        for (int spin = 0; spin < SPINS; spin++)
            if (!LOAD(*word, acquire)) return true;
    while (nap(auditor));
    return false;
}

static bool await_calls(Auditor *auditor) {
    for (u32 index = 0, used = seats_used(auditor->ring); index < used; index++)
        if (!await_zero(auditor, &auditor->ring->seats[index].working)) return false;
    return true;
}

typedef enum { CLEARED, WRONG, UNKNOWN } Verdict;

static Verdict look_again(Auditor *auditor, const Suspect *suspect, bool calls_ended) {
    Word *lock = &auditor->ring->control->lock_owner;
    /* Writers never touch a sum, and nothing excuses a stamp. */
    bool can_tell = calls_ended || suspect->flaw == BAD_SUM || suspect->flaw == BAD_STAMP;
    for (;;) {
        bool is_free = suspect->flaw == BAD_STAMP || await_zero(auditor, lock);
        Suspect now = *suspect;
        if (!looks_wrong(auditor->ring, &now) || now.witness != suspect->witness) return CLEARED;
        if (!can_tell || !is_free) return UNKNOWN;
        FENCE(acquire); /* with the load below: a holder whose changes we saw is seen too, unless it has left */
        if (suspect->flaw == BAD_STAMP || !LOAD(*lock, relaxed)) return WRONG;
        if (!nap(auditor)) return UNKNOWN;
    }
}

static void judge_suspects(Auditor *auditor) {
    for (int round = 1; round <= ROUNDS && auditor->count; round++) {
        bool calls_ended = await_calls(auditor);
        size_t kept = 0;
        for (Suspect *suspect = auditor->suspects; suspect < auditor->suspects + auditor->count; suspect++) {
            Verdict verdict = look_again(auditor, suspect, calls_ended);
            u64 slot = suspect->index * width_of(suspect->flaw, suspect->level);
            if (verdict == WRONG && round < ROUNDS)
                auditor->suspects[kept++] = *suspect;
            else if (verdict != CLEARED)
                report(auditor, verdict == WRONG ? suspect->flaw : UNJUDGED, slot);
        }
        auditor->count = kept;
    }
}

static void examine(Auditor *auditor, Suspect suspect) {
    if (!looks_wrong(auditor->ring, &suspect)) return;
    auditor->suspects[auditor->count++] = suspect;
    if (auditor->count == MOST_SUSPECTS) judge_suspects(auditor);
}

/* What a published row says of itself never changes for the worse, so the stamp alone confirms it. */
static void examine_row(Auditor *auditor, u64 slot) {
    const Ring *ring = auditor->ring;
    Row *row = row_at(ring, slot);
    examine(auditor, (Suspect){.flaw = BAD_STAMP, .index = slot});
    u64 id = LOAD(row->stamp, acquire); /* pairs with slot_publish */
    if (is_id(id) && (slot_of(ring, id) != slot || !is_issued(ring, id))) return;
    if (is_id(id)) {
        if (has_bad_header(ring, row, id) && still_holds(row, id)) report(auditor, BAD_HEADER, slot);
        if (ring->episodic && has_bad_links(ring, id)) report(auditor, BAD_LINK, slot);
        if (has_arena(ring) && has_bad_packing(auditor, row, id) && still_holds(row, id))
            report(auditor, BAD_PACKED, slot);
        if (ring->on_disk && !agrees_with_checksum(ring, row, id) && still_holds(row, id))
            report(auditor, BAD_CHECKSUM, slot);
    }
    for (int tree = 0; tree < ring->tree_count; tree++)
        examine(auditor, (Suspect){.flaw = BAD_LEAF, .tree = tree, .index = slot});
}

/* The entries of a level that begin among the slots. With the last slot come those that only pad the level. */
static void examine_level(Auditor *auditor, Suspect suspect, u64 first, u64 end, u64 entries) {
    u64 width = width_of(suspect.flaw, suspect.level);
    if (end < auditor->ring->capacity) entries = (end + width - 1) / width;
    for (suspect.index = (first + width - 1) / width; suspect.index < entries; suspect.index++)
        examine(auditor, suspect);
}

static void examine_index(Auditor *auditor, u64 first, u64 end) {
    const Ring *ring = auditor->ring;
    for (int index = 0; index < ring->tree_count; index++) {
        const Tree *tree = &ring->trees[index];
        if (end == ring->capacity)
            examine_level(auditor, (Suspect){.flaw = BAD_LEAF, .tree = index}, end, end, tree->count[0] * FAN);
        for (int level = 0; level + 1 < tree->levels; level++)
            examine_level(auditor, (Suspect){.flaw = BAD_SUM, .tree = index, .level = level}, first, end,
                          tree->count[level + 1] * FAN);
    }
    for (int level = 0; ring->tree_count && level + 1 < ring->dirty.levels; level++)
        examine_level(auditor, (Suspect){.flaw = BAD_MARK, .level = level}, first, end, ring->dirty.count[level]);
}

bool audit_slots(const Ring *ring, u64 first, u64 end, Audit *audit) {
    size_t largest = 0;
    for (const Column *column = ring->columns; column < ring->columns + ring->column_count; column++)
        if (column->packed) largest = MAX(largest, column->size);
    Auditor auditor = {.ring = ring, .audit = audit, .naps_left = NAPS};
    if (!(auditor.scratch = malloc(packed_room(largest) + largest))) return false;
    auditor.value = auditor.scratch + packed_room(largest);
    for (u64 slot = first; slot < end; slot++) examine_row(&auditor, slot);
    examine_index(&auditor, first, end);
    judge_suspects(&auditor);
    free(auditor.scratch);
    return true;
}

bool is_being_written(const Ring *ring) {
    for (Seat *seat = ring->seats, *end = seat + seats_used(ring); seat < end; seat++)
        if (LOAD(seat->working, acquire) && is_alive(ring, LOAD(seat->number, relaxed)))
            return true; /* see work_done */
    return false;
}
