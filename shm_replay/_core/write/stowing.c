#include "write/stowing.h"

#include <errno.h>

enum { MOST_STAGED_TO_KEEP = 4 << 20 };

static Kept kept_at(const char *place) {
    Kept kept;
    memcpy(&kept, place, sizeof kept);
    return kept;
}

static bool make_room_to_keep(char *expected, size_t length) {
    Kept kept = kept_at(expected);
    if (length <= kept.room) return true;
    if (!(kept.span.data = realloc((char *)kept.span.data, kept.room = length + length / 4))) return false;
    return memcpy(expected, &kept, sizeof kept);
}

void keep_value(char *expected, const char *value) {
    Kept kept = kept_at(expected);
    Span given = span_at(value);
    if ((kept.span.length = given.length)) memcpy((char *)kept.span.data, given.data, given.length);
    memcpy(expected, &kept, sizeof kept);
}

void free_kept(Writer *writer, const Ring *ring) {
    char *expected = writer->streams[0].expected;
    for (u32 stream = 0; expected && ring->has_varying && stream < writer->stream_count; stream++)
        for (const Column *column = ring->columns; column < ring->columns + ring->column_count; column++) {
            if (!column->has_next) continue;
            if (column->item_size) free((char *)kept_at(expected).span.data);
            expected += expected_size_of(column);
        }
}

/* Returns its length, which is never 0, or else memory ran out. */
static u32 stage(Writer *writer, const Column *column, const char *value) {
    typeof(writer->staged) *staged = &writer->staged;
    size_t room = packed_room(column->size), needed = staged->size + sizeof(u32) + room;
    if (needed > staged->room) {
        char *larger = realloc(staged->bytes, needed + staged->size / 2);
        if (!larger) return 0;
        staged->bytes = larger, staged->room = needed + staged->size / 2;
    }
    char *to = staged->bytes + staged->size;
    u32 length = (u32)pack_value(column, value, to + sizeof length);
    memcpy(to, &length, sizeof length);
    staged->size += sizeof length + length;
    return length;
}

void forget_staged(Writer *writer) {
    if (writer->staged.room <= MOST_STAGED_TO_KEEP) return;
    free(writer->staged.bytes);
    writer->staged = (typeof(writer->staged)){0};
}

typedef struct {
    u64 sum, longest;
    int column; /* of the longest */
} Tally;

static inline void tally_add(Tally *tally, int column, u64 length) {
    tally->sum += length;
    if (length > tally->longest) tally->longest = length, tally->column = column;
}

static inline bool is_too_long(const Ring *ring, Tally tally, Gap *gap) {
    bool is_over_limit = tally.longest > MAX_VALUE_BYTES && ring->columns[tally.column].item_size;
    if (!is_over_limit && tally.sum <= ring->most_row_bytes) return false;
    return *gap = (Gap){tally.sum, tally.column}, true;
}

Status measure_steps(Writer *writer, const Rows *rows, Gap *gap, u64 *chunks) {
    const Ring *ring = writer->handle.ring;
    writer->staged.size = writer->staged.used = 0;
    for (size_t at = 0; at < rows->count; at++) {
        if (rows->active && !rows->active[at]) continue;
        Tally step = {0}, tail = {0}; /* any step's next values may come to be stored as a tail */
        char *expected = ring->has_next ? writer->streams[at % writer->stream_count].expected : NULL;
        for (int index = 0; index < ring->column_count; index++) {
            const Column *column = &ring->columns[index];
            if (column->packed) {
                u32 length = stage(writer, column, rows->values[index] + at * column->size);
                if (!length) return NO_MEMORY;
                tally_add(&step, index, length);
                if (column->has_next) tally_add(&tail, index, packed_room(column->size));
            } else if (column->item_size) {
                tally_add(&step, index, span_at(rows->values[index] + at * sizeof(Span)).length);
                u64 length = column->has_next ? span_at(rows->next_values[index] + at * sizeof(Span)).length : 0;
                tally_add(&tail, index, length);
                if (length && length <= ring->most_row_bytes && !make_room_to_keep(expected, length)) return NO_MEMORY;
            }
            if (column->has_next) expected += expected_size_of(column);
        }
        if (is_too_long(ring, step, gap) || is_too_long(ring, tail, gap)) return TOO_LONG;
        *chunks += chunks_for(step.sum);
    }
    return OK;
}

void point_at_tail(Writer *writer, const Rows *rows, size_t at, const char *expected) {
    const Ring *ring = writer->handle.ring;
    for (int index = 0; index < ring->column_count; index++) {
        const Column *column = &ring->columns[index];
        writer->values[index] = !column->has_next ? NULL
                                : rows            ? rows->next_values[index] + at * column->size
                                                  : expected;
        if (column->has_next && !rows) expected += expected_size_of(column);
    }
}

static Span next_staged(Writer *writer) {
    u32 length;
    const char *from = writer->staged.bytes + writer->staged.used;
    memcpy(&length, from, sizeof length);
    writer->staged.used += sizeof length + length;
    return (Span){from + sizeof length, length};
}

u64 pack_values(Writer *writer, bool is_tail) {
    const Ring *ring = writer->handle.ring;
    char *to = writer->packed;
    u64 sum = 0;
    for (int index = 0; index < ring->column_count; index++) {
        const Column *column = &ring->columns[index];
        if (!is_in_arena(column)) continue;
        const char *value = writer->values[index];
        Span span = {0};
        if (value && column->item_size) {
            span = span_at(value);
        } else if (value && !is_tail && measures_first(ring)) {
            span = next_staged(writer);
        } else if (value) {
            span = (Span){to, pack_value(column, value, to)};
            to += span.length;
        }
        writer->spans[index] = span;
        writer->places[index] = (Packed){.length = span.length};
        writer->values[index] = (const char *)&writer->places[index];
        sum += span.length;
    }
    return sum;
}

void stow_values(Writer *writer, u64 first) {
    const Ring *ring = writer->handle.ring;
    for (int index = 0; index < ring->column_count; index++) {
        Packed *place = &writer->places[index];
        if (!place->length) continue;
        place->first = first;
        if (!arena_write(ring, *place, writer->spans[index].data)) writer->disk_error = errno;
        first = place_after(ring, *place);
        FAULT_POINT("chunk");
    }
}
