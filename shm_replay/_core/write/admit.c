#include "write/admit.h"

#include "ring/pace.h"
#include "write/stowing.h"

static bool differ(const Column *column, const char *one, const char *other) {
    if (!column->item_size) return memcmp(one, other, column->size);
    Span first = span_at(one), second = span_at(other);
    return first.length != second.length || (first.length && memcmp(first.data, second.data, first.length));
}

int differing_column(const Ring *ring, const Rows *rows, size_t at, size_t before, const char *expected) {
    for (int index = 0; index < ring->column_count; index++) {
        size_t size = ring->columns[index].size;
        if (!ring->columns[index].has_next) continue;
        const char *announced = before == SIZE_MAX ? expected : rows->next_values[index] + before * size;
        if (differ(&ring->columns[index], rows->values[index] + at * size, announced)) return index;
        expected += expected_size_of(&ring->columns[index]);
    }
    return -1;
}

static bool find_gap(const Writer *writer, const Rows *rows, Gap *gap) {
    const Ring *ring = writer->handle.ring;
    for (u32 index = 0; index < writer->stream_count; index++) {
        bool open = writer->streams[index].episode;
        for (size_t at = index, before = SIZE_MAX; at < rows->count; at += writer->stream_count) {
            if (rows->active && !rows->active[at]) continue;
            *gap = (Gap){at, open ? differing_column(ring, rows, at, before, writer->streams[index].expected) : -1};
            if (gap->column >= 0) return true;
            open = !ends_episode(ring, rows, at);
            before = at;
        }
    }
    return false;
}

void need_tail(Writer *writer, Need *need, const Rows *rows, size_t at, const char *expected) {
    need->rows++;
    if (!has_arena(writer->handle.ring)) return;
    point_at_tail(writer, rows, at, expected);
    need->chunks += chunks_for(pack_values(writer, true));
}

static void need_tails(Writer *writer, const Rows *rows, Need *need) {
    const Ring *ring = writer->handle.ring;
    for (u32 index = 0; index < writer->stream_count; index++) {
        const Stream *stream = &writer->streams[index];
        bool open = stream->episode;
        need->pinned += open;
        size_t before = SIZE_MAX;
        for (size_t at = index; at < rows->count; at += writer->stream_count) {
            if (rows->active && !rows->active[at]) continue;
            if (open && writer->cuts_at_gaps && differing_column(ring, rows, at, before, stream->expected) >= 0)
                need_tail(writer, need, before == SIZE_MAX ? NULL : rows, before, stream->expected);
            if (!(open = !ends_episode(ring, rows, at))) need_tail(writer, need, rows, at, NULL);
            before = at;
        }
        Need cut = {0};
        if (open) need_tail(writer, &cut, before == SIZE_MAX ? NULL : rows, before, stream->expected);
        need->spare += cut.rows, need->spare_chunks += cut.chunks;
    }
}

Status admit(Writer *writer, const Rows *rows, Gap *gap, Need *need) {
    const Ring *ring = writer->handle.ring;
    if (ring->has_next && !writer->cuts_at_gaps && find_gap(writer, rows, gap)) return GAP;
    Status status = measures_first(ring) ? measure_steps(writer, rows, gap, &need->chunks) : OK;
    if (status != OK) return status;
    if (ring->back_pressure) {
        need->rows = steps_in(rows);
        if (ring->has_next) need_tails(writer, rows, need);
        u64 chunks = need->chunks + need->spare_chunks;
        gap->row = chunks > ring->chunk_count ? chunks * CHUNK_BYTES : 0;
        if (gap->row || need->rows + need->spare + need->pinned > ring->capacity) return NEVER_FITS;
    }
    return is_paced(ring) ? pace_writer(ring, gap->row = steps_in(rows)) : OK;
}
