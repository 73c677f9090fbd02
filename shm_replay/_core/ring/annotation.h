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

/* The present value of an annotation, or of a field that is not compressed. Only right if the row still holds. */
static inline Reading value_read(const Ring *ring, const Column *column, const Row *row, u64 id, char *value) {
    Reading reading = column->annotation ? annotation_read(ring, column->annotation, id, value) : ABSENT;
    if (reading != ABSENT || column->annotation == column) return reading;
    return copy_value(value, (const char *)row + column->offset, column->size), PRESENT;
}
