#include "ring/ring.h"

#include "ring/chunks.h"

enum { CONTROL_ROOM = 4096, WORDS_IN_A_LINE = 8, SMALL_VALUE = 64, MOST_DENSE_BYTES = 256, DISK_PAGE = 4096 };
_Static_assert(sizeof(Control) <= CONTROL_ROOM && sizeof(Seat) == 256, "the format");
_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "atomics that use a lock do not work across processes");

static u64 groups(u64 count, u64 size) { return (count + size - 1) / size; }

static void *reserve(Area *area, size_t size) {
    size_t start = area->size;
    area->size += groups(size, 128) * 128;
    return area->base ? area->base + start : NULL;
}

static Area *area_for(Ring *ring, AreaName in_a_folder) { return &ring->areas[ring->on_disk ? in_a_folder : SEGMENT]; }

static void lay_out_row(Ring *ring) {
    ring->priority_offset = sizeof(Row) + (ring->episodic ? sizeof(Links) : 0);
    ring->mark_offset = ring->priority_offset + (size_t)ring->tree_count * sizeof(Word);
    size_t end = ring->header_size = ring->mark_offset + (size_t)ring->consumer_count * sizeof(Word);
    /* Small fields first: they then share the header's cache lines. */
    for (int large = 0; large < 2; large++)
        for (Column *column = ring->columns; column < ring->columns + ring->column_count; column++) {
            if ((size_in_row(column) > SMALL_VALUE) != large) continue;
            column->offset = column->flat_offset = end;
            end += size_in_row(column);
            ring->has_next |= column->has_next;
            ring->has_packed |= column->packed;
            ring->has_varying |= column->item_size > 0;
        }
    ring->row_size = ring->flat_size = groups(end, 8) * 8;
}

/* Drawing dirties rows, and reopening reads them all, so they stay small. What a filter can test stays in them. */
static void set_large_values_apart(Ring *ring) {
    size_t end = ring->header_size, dense = 0, apart = 0;
    for (Column *column = ring->columns; column < ring->columns + ring->column_count; column++) {
        size_t size = size_in_row(column);
        bool must_stay = size <= sizeof(u64) || is_in_arena(column);
        if (must_stay || dense + size <= MOST_DENSE_BYTES)
            column->offset = end, end += size, dense += must_stay ? 0 : size;
        else
            column->apart = &ring->apart, column->offset = apart, apart += size;
    }
    ring->checksum_offset = groups(end, 8) * 8;
    ring->apart.row_size = ring->row_size = ring->checksum_offset + sizeof(u64);
    /* Whole pages can be written without being read first. */
    size_t paged = groups(apart, DISK_PAGE) * DISK_PAGE;
    ring->apart.record_size = paged - apart <= apart / 16 ? paged : groups(apart, 8) * 8;
}

static void lay_out_annotations(Ring *ring) {
    ring->annotation_size = 0;
    for (Column *annotation = ring->annotations; annotation < ring->annotations + ring->annotation_count;
         annotation++) {
        annotation->annotation = annotation;
        annotation->offset = ring->annotation_size;
        ring->annotation_size += sizeof(Word) + groups(2 * annotation->size, 8) * 8 + ring->on_disk * 2 * sizeof(u64);
    }
}

static void lay_out_index(Ring *ring, Area *area) {
    Dirty *dirty = &ring->dirty;
    u64 count = ring->capacity;
    dirty->levels = 0;
    do {
        count = dirty->count[dirty->levels] = groups(count, 64);
        dirty->words[dirty->levels++] = reserve(area, count * sizeof(Word));
    } while (count > WORDS_IN_A_LINE);

    for (Tree *tree = ring->trees; tree < ring->trees + ring->tree_count; tree++) {
        count = ring->capacity;
        tree->levels = 0;
        do {
            count = tree->count[tree->levels] = groups(count, FAN);
            if (tree->keeps_peaks) tree->peaks[tree->levels] = reserve(area, count * FAN * sizeof(float));
            tree->nodes[tree->levels++] = reserve(area, count * sizeof(Node));
        } while (count > 1);
        tree->changed_room = tree->count[0] / 4 + FAN; /* who falls further behind reads every leaf, at 4 a change */
        tree->changed = reserve(area, tree->changed_room * sizeof *tree->changed);
        tree->changes = ring->control ? &ring->control->changes[tree - ring->trees] : NULL;
    }
}

static void lay_out_arena(Ring *ring) {
    ring->chunk_count = ring->reservoir ? 0 : ring->budget / CHUNK_BYTES;
    /* A step and its next values must fit together. */
    ring->most_row_bytes =
        ring->reservoir ? ring->budget / ring->capacity : ring->chunk_count / (1 + ring->has_next) * CHUNK_PAYLOAD;
    ring->arena_size = ring->reservoir ? ring->most_row_bytes * ring->capacity : ring->chunk_count * CHUNK_PAYLOAD;
    if (ring->rehearsed_limit) ring->most_row_bytes = ring->rehearsed_limit;
    ring->owners = reserve(area_for(ring, ROWS_FILE), ring->chunk_count * sizeof(Word));
    ring->arena = reserve(area_for(ring, VALUES_FILE), ring->arena_size);
}

void ring_lay_out(Ring *ring) {
    ring->reciprocal = UINT64_MAX / ring->capacity;
    lay_out_row(ring);
    if (ring->on_disk) set_large_values_apart(ring);
    lay_out_annotations(ring);
    for (Area *area = ring->areas; area < ring->areas + AREA_COUNT; area++) area->size = 0;
    ring->control = reserve(area_for(ring, STATE_FILE), CONTROL_ROOM);
    ring->seats = reserve(area_for(ring, STATE_FILE), MAX_SEATS * sizeof(Seat));
    ring->evictions = reserve(&ring->areas[SEGMENT], EVICTION_LOG * sizeof(Eviction));
    if (ring->tree_count) lay_out_index(ring, &ring->areas[SEGMENT]);
    ring->apart.rows = ring->rows = reserve(area_for(ring, ROWS_FILE), ring->capacity * ring->row_size);
    ring->annotation_records = reserve(area_for(ring, ROWS_FILE), ring->capacity * ring->annotation_size);
    ring->apart.records = reserve(area_for(ring, VALUES_FILE), ring->capacity * ring->apart.record_size);
    lay_out_arena(ring);
}

void ring_format(Ring *ring) {
    /* Relaxed: nobody else maps the segment until it is marked ready. */
    Control *control = ring->control;
    STORE(control->origin, ring->capacity, relaxed);
    STORE(control->first_ticket, ring->capacity, relaxed);
    STORE(control->head, ring->capacity, relaxed);
    STORE(control->cleared_at, 1, relaxed);
    STORE(control->held_from, 1, relaxed);
    STORE(control->chunk_head, ring->chunk_count, relaxed);
    for (int tree = 0; tree < ring->tree_count; tree++) STORE(control->highest[tree], bits_of(1), relaxed);
}
