/* A call that writes priorities or annotations to rows by their ids, and how far it has got. */
#pragma once

#include "ring/effort.h"
#include "ring/handle.h"

enum { ROWS_A_LOCK = 4096 };
#define NO_ROW UINT64_MAX /* the id -1, as in a window's padding */

typedef struct {
    const u64 *ids;
    const void *values;
    size_t count, done;
    u64 applied; /* how many ids still named their row */
} WriteBack;
