#include "write/filing.h"

#include "os/disk.h"
#include "ring/checksum.h"

static const char PADDING[4096];

static bool write_record(const Ring *ring, u64 slot, const char *const *sources) {
    struct iovec parts[ring->column_count + 1], *part = parts;
    size_t size = ring->apart.record_size, filled = 0;
    for (int index = 0; index < ring->column_count; index++) {
        if (!ring->columns[index].apart) continue;
        *part++ = (struct iovec){(void *)sources[index], ring->columns[index].size};
        filled += ring->columns[index].size;
    }
    *part++ = (struct iovec){(void *)PADDING, size - filled};
    return write_parts(ring->values_fd, parts, (int)(part - parts), slot * size);
}

bool file_row(const Ring *ring, Row *row, u64 id, const char *const *sources) {
    if (ring->apart.record_size && !write_record(ring, slot_of(ring, id), sources)) return false;
    FAULT_POINT("file");
    STORE(*checksum_in(ring, row), row_checksum(ring, row, id), relaxed); /* slot_publish releases it */
    return true;
}
