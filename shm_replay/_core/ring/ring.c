#include "ring/ring.h"

#include "ring/chunks.h"

enum { CONTROL_ROOM = 4096, WORDS_IN_A_LINE = 8 };
_Static_assert(sizeof(Control) <= CONTROL_ROOM && sizeof(Seat) == 256, "the format");
_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "atomics that use a lock do not work across processes");

static u64 groups(u64 count, u64 size) { return (count + size - 1) / size; }

static void *reserve(Ring *ring, char *base, size_t size) {
    size_t start = ring->size;
    ring->size += groups(size, 128) * 128;
    return base ? base + start : NULL;
}

static void lay_out_row(Ring *ring) {
    ring->priority_offset = sizeof(Row) + (ring->episodic ? sizeof(Links) : 0);
    ring->mark_offset = ring->priority_offset + (size_t)ring->tree_count * sizeof(Word);
    size_t end = ring->header_size = ring->mark_offset + (size_t)ring->consumer_count * sizeof(Word);
    /* Small fields first: they then share the header's cache lines. */
    for (int large = 0; large < 2; large++)
        for (Column *column = ring->columns; column < ring->columns + ring->column_count; column++) {
            size_t size = column->packed ? sizeof(Packed) : column->size;
            if ((size > 64) != large) continue;
            column->offset = end;
            end += size;
            ring->has_next |= column->has_next;
            ring->has_packed |= column->packed;
            ring->has_varying |= column->item_size > 0;
        }
    ring->row_size = groups(end, 8) * 8;

    ring->annotation_size = 0;
    for (Column *annotation = ring->annotations; annotation < ring->annotations + ring->annotation_count;
         annotation++) {
        annotation->annotation = annotation;
        annotation->offset = ring->annotation_size;
        ring->annotation_size += sizeof(Word) + groups(2 * annotation->size, 8) * 8;
    }
}

static void lay_out_index(Ring *ring, char *base) {
    Dirty *dirty = &ring->dirty;
    u64 count = ring->capacity;
    dirty->levels = 0;
    do {
        count = dirty->count[dirty->levels] = groups(count, 64);
        dirty->words[dirty->levels++] = reserve(ring, base, count * sizeof(Word));
    } while (count > WORDS_IN_A_LINE);

    for (Tree *tree = ring->trees; tree < ring->trees + ring->tree_count; tree++) {
        count = ring->capacity;
        tree->levels = 0;
        do {
            count = tree->count[tree->levels] = groups(count, FAN);
            if (tree->keeps_peaks) tree->peaks[tree->levels] = reserve(ring, base, count * FAN * sizeof(float));
            tree->nodes[tree->levels++] = reserve(ring, base, count * sizeof(Node));
        } while (count > 1);
        tree->changed_room = tree->count[0] / 4 + FAN; /* who falls further behind reads every leaf, at 4 a change */
        tree->changed = reserve(ring, base, tree->changed_room * sizeof *tree->changed);
        tree->changes = base ? &ring->control->changes[tree - ring->trees] : NULL;
    }
}

static void lay_out_arena(Ring *ring, char *base) {
    ring->chunk_count = ring->reservoir ? 0 : ring->budget / CHUNK_BYTES;
    /* A step and its next values must fit together. */
    ring->most_row_bytes =
        ring->reservoir ? ring->budget / ring->capacity : ring->chunk_count / (1 + ring->has_next) * CHUNK_PAYLOAD;
    ring->arena_size = ring->reservoir ? ring->most_row_bytes * ring->capacity : ring->chunk_count * CHUNK_PAYLOAD;
    if (ring->rehearsed_limit) ring->most_row_bytes = ring->rehearsed_limit;
    ring->owners = reserve(ring, base, ring->chunk_count * sizeof(Word));
    ring->arena = reserve(ring, base, ring->arena_size);
}

void ring_lay_out(Ring *ring, char *base) {
    ring->reciprocal = UINT64_MAX / ring->capacity;
    lay_out_row(ring);
    ring->size = 0;
    ring->control = reserve(ring, base, CONTROL_ROOM);
    ring->seats = reserve(ring, base, MAX_SEATS * sizeof(Seat));
    ring->evictions = reserve(ring, base, EVICTION_LOG * sizeof(Eviction));
    if (ring->tree_count) lay_out_index(ring, base);
    ring->rows = reserve(ring, base, ring->capacity * ring->row_size);
    ring->annotation_records = reserve(ring, base, ring->capacity * ring->annotation_size);
    lay_out_arena(ring, base);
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
