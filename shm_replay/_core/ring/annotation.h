/* Annotations: values that learners write beside a row. Each has a word (the row's tag and a version) and two
 * copies. A write fills the copy that is not current and then bumps the version, so a reader never waits,
 * and a killed learner leaves the earlier value whole.
 *
 * A mutable field is never edited in its row, where the stamp could not show it. An annotation overrides it. */
#pragma once

#include "ring/writeback.h"

/* Its values have an entry per annotation: one value per id, or null to leave that annotation alone. */
Status annotations_write(Handle *handle, WriteBack *back, Effort *effort);
/* Needs the index lock, or a ring that nobody else has. */
void annotation_write(const Ring *ring, const Column *annotation, u64 id, const char *value);

typedef enum { ABSENT, PRESENT, OUTRUN /* by a learner who rewrites it faster than we can copy */ } Reading;
/* A null `value` only asks. */
Reading annotation_read(const Ring *ring, const Column *annotation, u64 id, char *value);

static inline Word *annotation_word(const Ring *ring, const Column *annotation, u64 slot) {
    return (Word *)(ring->annotation_records + slot * ring->annotation_size + annotation->offset);
}

/* In a folder: whether the value that the row `id` has, if any, agrees with its checksum. Only for a ring at rest. */
bool is_annotation_whole(const Ring *ring, const Column *annotation, u64 id);

/* One try. The size is the annotation's, and may be a constant. */
static ALWAYS_INLINE Reading annotation_read_once(const Ring *ring, const Column *annotation, u64 id, char *value,
                                                  size_t size) {
    Word *word = annotation_word(ring, annotation, slot_of(ring, id));
    u64 seen = LOAD(*word, acquire); /* pairs with the store in write_value */
    if (seen >> 32 != tag_of(ring, id)) return ABSENT;
    if (!value) return PRESENT;
    copy_value(value, (const char *)(word + 1) + seen % 2 * size, size);
    FENCE(acquire); /* pairs with the fence in write_value */
    return LOAD(*word, relaxed) == seen ? PRESENT : OUTRUN;
}

/* The present value of an annotation, or of a field that is not compressed. Only right if the row still holds. */
static inline Reading value_read(const Ring *ring, const Column *column, const Row *row, u64 id, char *value) {
    Reading reading = column->annotation ? annotation_read(ring, column->annotation, id, value) : ABSENT;
    if (reading != ABSENT || column->annotation == column) return reading;
    return copy_value(value, value_in(row, column), column->size), PRESENT;
}
