#include "write/admit.h"

#include "ring/pace.h"

int differing_column(const Ring *ring, const Rows *rows, size_t at, size_t before, const char *expected) {
    for (int index = 0; index < ring->column_count; index++) {
        size_t size = ring->columns[index].size;
        if (!ring->columns[index].has_next) continue;
        const char *announced = before == SIZE_MAX ? expected : rows->next_values[index] + before * size;
        if (memcmp(rows->values[index] + at * size, announced, size)) return index;
        expected += size;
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

static Need need_of(const Writer *writer, const Rows *rows, u64 steps) {
    const Ring *ring = writer->handle.ring;
    Need need = {.rows = steps};
    for (u32 index = 0; ring->has_next && index < writer->stream_count; index++) {
        const Stream *stream = &writer->streams[index];
        bool open = stream->episode;
        need.pinned += open;
        for (size_t at = index, before = SIZE_MAX; at < rows->count; at += writer->stream_count) {
            if (rows->active && !rows->active[at]) continue;
            need.rows +=
                open && writer->cuts_at_gaps && differing_column(ring, rows, at, before, stream->expected) >= 0;
            open = !ends_episode(ring, rows, at);
            need.rows += !open;
            before = at;
        }
        need.spare += open;
    }
    return need;
}

Status admit(const Writer *writer, const Rows *rows, Gap *gap, Need *need) {
    const Ring *ring = writer->handle.ring;
    if (ring->has_next && !writer->cuts_at_gaps && find_gap(writer, rows, gap)) return GAP;
    if (ring->back_pressure) {
        *need = need_of(writer, rows, steps_in(rows));
        if (need->rows + need->spare + need->pinned > ring->capacity) return NEVER_FITS;
    }
    return is_paced(ring) ? pace_writer(ring, gap->row = steps_in(rows)) : OK;
}
