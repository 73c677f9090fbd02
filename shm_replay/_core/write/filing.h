/* What only a row in a folder needs before it is published: its large values written, and its checksum. */
#pragma once

#include "ring/ring.h"

/* All else of the row is there. `sources` has the bytes of each column that lies apart. False with errno if the disk
 * refuses. */
bool file_row(const Ring *ring, Row *row, u64 id, const char *const *sources);
