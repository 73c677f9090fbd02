/* Annotations: values that learners write beside a row. Each has a word (the row's tag and a version) and two
 * copies. A write fills the copy that is not current and then bumps the version, so a reader never waits,
 * and a killed learner leaves the earlier value whole. */
#pragma once

#include "ring/handle.h"

/* `values` has an entry per annotation: one value per id, or null to leave that annotation alone. */
Status annotations_write(Handle *handle, const u64 *ids, const char *const *values, size_t count, bool patient,
                         u64 *applied);
/* Needs the index lock, or a ring that nobody else has. */
void annotation_write(const Ring *ring, const Column *annotation, u64 id, const char *value);
/* False if the row has no such annotation. A null `value` only asks. */
bool annotation_read(const Ring *ring, const Column *annotation, u64 id, char *value);
