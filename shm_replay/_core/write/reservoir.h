/* Reservoir eviction: of n rows offered, each is stored with probability capacity / n (Vitter's algorithm R).
 * The lottery depends only on the seed and on the offer's number, so writers share nothing but a counter. */
#pragma once

#include "ring/handle.h"

/* Offers a row. Returns its id with its slot taken, or 0 if it is not to be stored. */
u64 reservoir_claim(Handle *handle, bool *counted);
