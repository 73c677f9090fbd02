#include "recover/snapshot.h"

#include "index/dirty.h"
#include "ring/annotation.h"
#include "ring/checksum.h"
#include "ring/pace.h"
#include "ring/slot.h"
#include "ring/stream.h"
#include "write/budget.h"
#include "write/filing.h"

/* A mutable field's new value is saved in its row. */
static int saved_annotations(const Ring *ring) { return ring->annotation_count - ring->mutable_count; }

size_t block_annotation_size(const Ring *ring) {
    size_t size = 0;
    for (int index = 0; index < saved_annotations(ring); index++) size += ring->annotations[index].size + 1;
    return size;
}

static Packed flat_place(const char *copy, const Column *column) {
    Packed place;
    return memcpy(&place, copy + column->flat_offset, sizeof place), place;
}

static void copy_fields(const Ring *ring, const Row *row, char *copy) {
    size_t header = ring->header_size;
    if (!ring->on_disk) return copy_value(copy + header, (const char *)row + header, ring->row_size - header);
    if (ring->flat_size > header) memset(copy + ring->flat_size - sizeof(u64), 0, sizeof(u64)); /* the padding */
    for (const Column *column = ring->columns; column < ring->columns + ring->column_count; column++)
        copy_value(copy + column->flat_offset, value_in(row, column), size_in_row(column));
}

/* Of the copy of a row. UINT64_MAX if a place is torn or damaged. */
static u64 arena_bytes_of(const Ring *ring, const char *copy) {
    u64 size = 0;
    for (const Column *column = ring->columns; column < ring->columns + ring->column_count; column++) {
        if (!is_in_arena(column)) continue;
        if (!is_place_of(ring, column, flat_place(copy, column))) return UINT64_MAX;
        size += flat_place(copy, column).length;
    }
    return size;
}

static void copy_packed(const Ring *ring, char *copy, const Block *block) {
    size_t end = block->packed_size;
    for (const Column *column = ring->columns; column < ring->columns + ring->column_count; column++) {
        if (!is_in_arena(column)) continue;
        Packed place = flat_place(copy, column);
        arena_copy(ring, place, block->packed + end);
        place.first = end;
        memcpy(copy + column->flat_offset, &place, sizeof place);
        end += place.length;
    }
}

/* False if one was outrun. */
static bool copy_annotations(const Ring *ring, u64 id, char *row, char *to) {
    for (const Column *column = ring->columns; ring->mutable_count && column < ring->columns + ring->column_count;
         column++)
        if (column->annotation && annotation_read(ring, column->annotation, id, row + column->flat_offset) == OUTRUN)
            return false;
    for (int index = 0; index < saved_annotations(ring); to += ring->annotations[index++].size + 1) {
        const Column *annotation = &ring->annotations[index];
        Reading reading = annotation_read(ring, annotation, id, to);
        if (reading == OUTRUN) return false;
        if (!(to[annotation->size] = reading == PRESENT)) memset(to, 0, annotation->size);
    }
    return true;
}

u64 snapshot_copy(const Ring *ring, u64 ticket, u64 head, Block *block) {
    size_t room = block->count, packed_room = block->packed_size;
    size_t annotation_size = block_annotation_size(ring), header = ring->header_size;
    block->count = block->packed_size = block->lacked = 0;
    for (; ticket != head && block->count < room; ticket++) {
        Row *row = row_of(ring, ticket);
        u64 id = LOAD(row->stamp, acquire);                           /* pairs with slot_publish */
        if (!is_id(id) || (id >= head && !ring->reservoir)) continue; /* a reservoir is a fair sample at any time */
        char *copy = block->rows + block->count * ring->flat_size;
        /* Word by word, as some of the header may be changing. */
        for (size_t word = 0; word < header / sizeof(Word); word++)
            ((u64 *)copy)[word] = LOAD(((Word *)row)[word], relaxed);
        /* A row that is held is saved as untaken. */
        for (size_t word = ring->priority_offset / sizeof(Word); word < header / sizeof(Word); word++)
            ((u64 *)copy)[word] &= word < ring->mark_offset / sizeof(Word) ? ~INHERITED : ~(TAKEN - 1);
        copy_fields(ring, row, copy);
        /* The next call tries that row again. */
        if (ring->annotation_count &&
            !copy_annotations(ring, id, copy, block->annotations + block->count * annotation_size))
            break;
        FAULT_POINT("save");
        u64 bytes = has_arena(ring) ? arena_bytes_of(ring, copy) : 0;
        if (!still_holds(row, id) || bytes == UINT64_MAX) continue;
        if (bytes > packed_room - block->packed_size) return block->lacked = bytes, ticket;
        if (ring->on_disk && !agrees_with_checksum(ring, row, id)) continue; /* or the copy would vouch for damage */
        if (has_arena(ring)) copy_packed(ring, copy, block);
        if (bytes && !still_holds(row, id)) continue;
        block->packed_size += bytes;
        if (ring->episodic) {
            u64 *link = (u64 *)&links_of((Row *)copy)->next;
            if (*link & OPEN || (*link & VALUE_BITS) >= head) *link = OPEN | (*link & (LAST | CUT));
        }
        block->count++;
    }
    return ticket;
}

void restore_begin(Ring *ring, const Past *past, u64 chunk_head) {
    u64 head = (lap_of(ring, past->fresh) + 2) * ring->capacity + slot_of(ring, past->head);
    /* Relaxed, as is all that follows: the segment is marked ready afterwards. */
    STORE(ring->control->head, head, relaxed);
    STORE(ring->control->first_ticket, head, relaxed);
    STORE(ring->control->origin, head - past->span, relaxed);
    if (ring->chunk_count)
        STORE(ring->control->chunk_head, ring->chunk_count + chunk_head % ring->chunk_count, relaxed);
}

void restore_links(Handle *handle, Row *row, u64 id) {
    const Ring *ring = handle->ring;
    Links *links = links_of(row);
    u64 next = LOAD(links->next, relaxed), step = LOAD(links->step, relaxed), previous = LOAD(links->previous, relaxed);
    if (next & OPEN) STORE(links->next, (next & ~VALUE_BITS) | handle->number, relaxed);
    Row *before = row_of(ring, previous);
    if (!holds(before, previous)) return;
    u64 link = LOAD(links_of(before)->next, relaxed);
    bool is_cut = !(link & LAST) && (step & TAIL || (!ring->has_next && !(step & VALUE_BITS)));
    if (link & OPEN) STORE(links_of(before)->next, (is_cut ? LAST | CUT : link & (LAST | CUT)) | id, relaxed);
}

static Status restore_packed(Handle *handle, const Block *block, Row *row, u64 id) {
    const Ring *ring = handle->ring;
    const Column *end = ring->columns + ring->column_count;
    u64 size = 0;
    for (const Column *column = ring->columns; column < end; column++) {
        if (!is_in_arena(column)) continue;
        Packed place = place_in(row, column);
        if (place.first > block->packed_size || place.length > block->packed_size - place.first) return DAMAGED;
        if ((size += place.length) > ring->most_row_bytes) return TOO_LONG;
        if (!is_length_of(ring, column, place.length)) return DAMAGED;
    }
    Lease lease = {0};
    bool takes_chunks = size && !ring->reservoir;
    if (takes_chunks && !budget_take(handle, &lease, chunks_for(size), 0)) return DAMAGED;
    u64 first = takes_chunks ? next_byte_of(ring, &lease) : size ? slot_of(ring, id) * ring->most_row_bytes : 0;
    for (const Column *column = ring->columns; column < end; column++) {
        if (!is_in_arena(column)) continue;
        Packed saved = place_in(row, column), place = {saved.length ? first : 0, saved.length};
        if (saved.length && !arena_write(ring, place, block->packed + saved.first)) return DISK_ERROR;
        if (saved.length) first = place_after(ring, place);
        memcpy((char *)row + column->offset, &place, sizeof place);
    }
    if (takes_chunks) budget_give(ring, &lease, chunks_for(size), id), budget_drop(handle);
    return OK;
}

static Status restore_fields(Handle *handle, const Block *block, const char *saved, Row *row, u64 id) {
    const Ring *ring = handle->ring;
    if (!ring->on_disk) return has_arena(ring) ? restore_packed(handle, block, row, id) : OK;
    const char *sources[ring->column_count];
    for (int index = 0; index < ring->column_count; index++) {
        const Column *column = &ring->columns[index];
        sources[index] = saved + column->flat_offset;
        if (!column->apart) memcpy((char *)row + column->offset, sources[index], size_in_row(column));
    }
    Status status = has_arena(ring) ? restore_packed(handle, block, row, id) : OK;
    return status == OK && !file_row(ring, row, id, sources) ? DISK_ERROR : status;
}

static bool retag(const Ring *ring, Row *row, u32 tag) {
    for (int consumer = 0; consumer < ring->consumer_count; consumer++)
        STORE(*mark_of(ring, row, consumer), tagged(tag, is_done_by(ring, row, consumer) ? TAKEN : 0), relaxed);
    STORE(row->hits, tagged(tag, (u32)LOAD(row->hits, relaxed)), relaxed);
    for (int tree = 0; tree < ring->tree_count; tree++) {
        Word *word = &priorities_of(ring, row)[tree];
        u32 bits = (u32)LOAD(*word, relaxed);
        if (bits >= bits_of(__builtin_inff())) return false; /* negative or not finite */
        STORE(*word, tagged(tag, bits), relaxed);
    }
    return true;
}

/* A stray is a loaded row below an earlier one, as a row is that outlived its lap. The longest run of them tells
 * whoever looks for the newest rows how far back to go. */
void count_strays(Control *control, u64 id) {
    bool is_stray = id < LOAD(control->highest_loaded, relaxed);
    u64 strays = is_stray ? LOAD(control->strays, relaxed) + 1 : 0;
    STORE(control->strays, strays, relaxed);
    if (!is_stray) STORE(control->highest_loaded, id, relaxed);
    if (strays > LOAD(control->most_strays, relaxed)) STORE(control->most_strays, strays, relaxed);
}

/* Of rows that were read into their slots, how many of the first need nothing done. This only reads them. */
static size_t count_ready(const Ring *ring, const Past *past, const Block *block) {
    if (ring->episodic || saved_annotations(ring) || ring->consumer_count || !block->count) return 0;
    u64 first = LOAD(((Row *)block->rows)->stamp, relaxed), tag = tag_of(ring, first);
    if (first < past->head - past->span || first >= past->head || (char *)row_of(ring, first) != block->rows) return 0;
    size_t ready = 0;
    for (size_t most = MIN(block->count, past->head - first); ready < most; ready++) {
        Row *row = (Row *)(block->rows + ready * ring->row_size);
        __builtin_prefetch((char *)row + 32 * ring->row_size);
        bool is_right = LOAD(row->stamp, relaxed) == first + ready && LOAD(row->hits, relaxed) >> 32 == tag;
        for (int tree = 0; tree < ring->tree_count; tree++)
            is_right &= LOAD(priorities_of(ring, row)[tree], relaxed) - (tag << 32) < bits_of(__builtin_inff());
        if (!is_right) break;
    }
    return ready;
}

Status restore_block(Handle *handle, const Past *past, const Block *block) {
    Ring *ring = handle->ring;
    size_t annotation_size = block_annotation_size(ring);
    bool in_ring = (uintptr_t)block->rows - (uintptr_t)ring->rows < ring->capacity * ring->row_size;
    size_t ready = count_ready(ring, past, block);
    STORE(handle->seat->steps, LOAD(handle->seat->steps, relaxed) + ready, relaxed);
    /* These lie within the saved span and in order, so none is a stray, and the last stands for all. */
    if (ready) count_strays(ring->control, LOAD(((Row *)block->rows)->stamp, relaxed) + ready - 1);
    FAULT_POINT("restore");
    for (size_t at = ready; at < block->count; at++) {
        const char *saved = block->rows + at * ring->flat_size,
                   *annotations = block->annotations + at * annotation_size;
        u64 id;
        memcpy(&id, saved, sizeof id);
        if (!is_id(id) || id >= past->head) return DAMAGED;
        /* A slot beyond the span would never be looked at. */
        if (slot_of(ring, slot_of(ring, past->head - 1) + ring->capacity - slot_of(ring, id)) >= past->span)
            return DAMAGED;
        Row *row = row_of(ring, id);
        bool is_in_place = saved == (char *)row;
        if (!is_in_place && (in_ring || LOAD(row->stamp, relaxed))) return DAMAGED;

        size_t alike = ring->on_disk ? ring->header_size : ring->row_size;
        if (!is_in_place) memcpy((char *)row + sizeof(Word), saved + sizeof(Word), alike - sizeof(Word));
        Status status = retag(ring, row, tag_of(ring, id)) ? restore_fields(handle, block, saved, row, id) : DAMAGED;
        if (status != OK) return status;
        count_strays(ring->control, id);
        if (ring->episodic) restore_links(handle, row, id);
        for (const Column *annotation = ring->annotations; annotation < ring->annotations + saved_annotations(ring);
             annotations += annotation++->size + 1)
            if (annotations[annotation->size]) annotation_write(ring, annotation, id, annotations);
        FAULT_POINT("restore");
        slot_publish(handle, row, id, false, is_step(ring, row));
    }
    return OK;
}

void restore_finish(Handle *handle) {
    Ring *ring = handle->ring;
    u64 head = LOAD(ring->control->head, relaxed);
    if (ring->episodic) stream_end_abandoned(handle, 1, head - ring_span(ring, head), head);
    dirty_mark(ring, 0, ring->capacity);
    if (is_paced(ring)) pace_resume(handle);
}
