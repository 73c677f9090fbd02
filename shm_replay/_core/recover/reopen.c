#include "recover/reopen.h"

#include "recover/audit.h"
#include "ring/annotation.h"
#include "ring/checksum.h"
#include "ring/chunks.h"
#include "ring/slot.h"

/* Every access is relaxed: the last to write these rows has died or left its call, and the next has no handle yet. */

/* The words of the state that one run leaves to the next. */
#define KEPT(type, member, offset) _Static_assert(offsetof(type, member) == offset, "the folder's format")
KEPT(Control, head, 0);
KEPT(Control, offers, 8);
KEPT(Control, chunk_head, 128);
KEPT(Control, highest, 512);
KEPT(Control, origin, 768);
KEPT(Control, seed, 784);
KEPT(Control, closed, 792);
KEPT(Control, seats_used, 796);
KEPT(Control, cleared_at, 800);
KEPT(Control, evicted_id, 808);
KEPT(Control, removed_before, 816);
KEPT(Control, serials, 896);
KEPT(Control, writers, 904);
KEPT(Control, streams, 908);
KEPT(Control, removed, 1408);
KEPT(Control, removing, 1416);
KEPT(Control, most_steps, 1424);
KEPT(Seat, number, 0);
KEPT(Seat, pid, 8);
KEPT(Seat, working, 16);
KEPT(Seat, steps, 24);
KEPT(Seat, counts, 80);
KEPT(Seat, in_call, 240);

static bool is_within(const Ring *ring, const Past *past, u64 id) {
    return id < past->head && slot_of(ring, past->head - 1 - id) < past->span;
}

/* A link is outside the checksum, but whether the environment ended the episode is also among the fields. */
static bool ends_as_it_says(const Ring *ring, Row *row) {
    const Column *flags = ring->columns + ring->column_count - 2;
    bool has_ended = *value_in(row, flags) || *value_in(row, flags + 1);
    return !is_step(ring, row) || has_ended == ((LOAD(links_of(row)->next, relaxed) & (LAST | CUT)) == LAST);
}

static bool is_sound(const Ring *ring, const Past *past, bool verifies, u64 slot, u64 id) {
    Row *row = row_at(ring, slot);
    if (slot_of(ring, id) != slot || has_bad_header(ring, row, id)) return false;
    for (const Column *column = ring->columns; has_arena(ring) && column < ring->columns + ring->column_count; column++)
        if (is_in_arena(column) && !is_place_of(ring, column, place_in(row, column))) return false;
    if (!verifies) return is_within(ring, past, id);
    return agrees_with_checksum(ring, row, id) && (!ring->episodic || ends_as_it_says(ring, row));
}

void survey_rows(const Ring *ring, const Past *past, bool verifies, u64 first, u64 end, bool *flawed, Survey *survey) {
    for (u64 slot = first; slot < end; slot++) {
        u64 id = LOAD(row_at(ring, slot)->stamp, relaxed);
        survey->flawed_rows += flawed[slot] = is_id(id) && !is_sound(ring, past, verifies, slot, id);
        if (!is_id(id) || flawed[slot]) continue;
        survey->steps += is_step(ring, row_at(ring, slot));
        survey->oldest = survey->oldest ? MIN(survey->oldest, id) : id;
        survey->newest = MAX(survey->newest, id);
        for (int index = 0; verifies && index < ring->annotation_count; index++)
            survey->flawed_annotations += !is_annotation_whole(ring, &ring->annotations[index], id);
    }
}

static inline void change(Word *word, u64 value) {
    if (LOAD(*word, relaxed) != value) STORE(*word, value, relaxed);
}

static void drop_row(Handle *handle, Row *row) {
    STORE(handle->seat->steps, LOAD(handle->seat->steps, relaxed) - is_step(handle->ring, row), relaxed);
    STORE(row->stamp, 0, relaxed);
}

/* Its values lie end to end from the start of a chunk. */
static u64 chunks_of(const Ring *ring, Row *row, u64 *first) {
    u64 bytes = 0;
    for (const Column *column = ring->columns; column < ring->columns + ring->column_count; column++) {
        Packed place = is_in_arena(column) ? place_in(row, column) : (Packed){0};
        if (place.length && !bytes) *first = place.first / CHUNK_PAYLOAD;
        bytes += place.length;
    }
    return MIN(chunks_for(bytes), ring->chunk_count);
}

static bool lies_in(const Ring *ring, Row *row, u64 chunk) {
    u64 first = 0, count = chunks_of(ring, row, &first);
    return (chunk + ring->chunk_count - first) % ring->chunk_count < count;
}

/* A row that was evicted for its bytes comes back whole if those that replaced them are the same, or never reached the
 * disk. It then goes again, as each chunk has one owner. Returns false if this row is the one to go. */
static bool take_chunks(Handle *handle, const Past *past, Row *row, u64 id, const bool *flawed) {
    const Ring *ring = handle->ring;
    u64 first = 0, count = chunks_of(ring, row, &first);
    for (u64 chunk = first; chunk < first + count; chunk++) {
        Word *owner = &ring->owners[chunk % ring->chunk_count];
        u64 other = LOAD(*owner, relaxed);
        if (other == id) continue;
        Row *rival = row_of(ring, other);
        if (holds(rival, other) && is_within(ring, past, other) && !flawed[slot_of(ring, other)] &&
            lies_in(ring, rival, chunk % ring->chunk_count)) {
            if (other > id) return false;
            bool was_kept = slot_of(ring, past->head - 1 - other) > slot_of(ring, past->head - 1 - id);
            was_kept ? drop_row(handle, rival) : STORE(rival->stamp, 0, relaxed);
        }
        STORE(*owner, id, relaxed);
    }
    if (count && id >= LOAD(ring->control->highest_loaded, relaxed))
        STORE(ring->control->chunk_head, ring->chunk_count + first + count, relaxed);
    return true;
}

void keep_rows(Handle *handle, const Past *past, bool verifies, u64 first, u64 end, const bool *flawed) {
    Ring *ring = handle->ring;
    for (u64 ticket = first; ticket < end; ticket++) {
        u64 slot = slot_of(ring, ticket);
        Row *row = row_at(ring, slot);
        u64 stamp = LOAD(row->stamp, relaxed), id = last_id_in(stamp);
        if (!id || slot_of(ring, id) != slot || !is_within(ring, past, id) || flawed[slot] ||
            (is_id(stamp) && verifies && ring->chunk_count && !take_chunks(handle, past, row, id, flawed))) {
            change(&row->stamp, 0);
            continue;
        }
        if (!is_id(stamp)) continue;
        FAULT_POINT("keep");
        /* A row that was held can be taken again. */
        for (int consumer = 0; consumer < ring->consumer_count; consumer++)
            change(mark_of(ring, row, consumer), tagged(tag_of(ring, id), is_done_by(ring, row, consumer) ? TAKEN : 0));
        for (int index = 0; verifies && index < ring->annotation_count; index++)
            if (!is_annotation_whole(ring, &ring->annotations[index], id))
                STORE(*annotation_word(ring, &ring->annotations[index], slot), 0, relaxed);
        count_strays(ring->control, id);
        STORE(handle->seat->steps, LOAD(handle->seat->steps, relaxed) + is_step(ring, row), relaxed);
    }
}

/* Ending a dead writer's stream changes its last step and the one before. The disk may have got only the first. */
static bool is_cut_halfway(const Ring *ring, Row *row, u64 id) {
    LinkValues own, before;
    return read_links(row, id, &own) && !(own.next & ~(LAST | CUT)) && !(own.step & TAIL) && own.step & VALUE_BITS &&
           read_links(row_of(ring, own.previous), own.previous, &before) && before.next == id;
}

u64 mend_links(Handle *handle, u64 oldest, u64 first, u64 end) {
    const Ring *ring = handle->ring;
    u64 missing = 0;
    for (u64 ticket = first; ticket < end; ticket++) {
        Row *row = row_of(ring, ticket);
        u64 id = LOAD(row->stamp, relaxed);
        LinkValues own, later;
        if (!read_links(row, id, &own)) continue;
        u64 next = successor_in(own.next);
        bool has_next = read_links(row_of(ring, next), next, &later);
        if (next && (next <= id || (has_next && later.previous != id)))
            STORE(links_of(row)->next, own.next & (LAST | CUT), relaxed);
        /* Rows go oldest first, so neither of these comes of eviction. */
        missing += (next && !has_next) ||
                   (own.step & VALUE_BITS && !holds(row_of(ring, own.previous), own.previous) && own.previous > oldest);
        if (ring->has_next && is_cut_halfway(ring, row, id)) atomic_fetch_or(&links_of(row)->next, OPEN);
        FAULT_POINT("mend");
        restore_links(handle, row, id);
    }
    return missing;
}
