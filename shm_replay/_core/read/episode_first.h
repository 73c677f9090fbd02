/* Drawing an episode first, and then one of its steps. */
#pragma once

#include "read/filter.h"
#include "read/walk.h"

/* Chooses uniformly among the steps whose windows are complete and that pass the filter, if there is one. To reject one
 * of the others later would reject its episode too, which would then be drawn too seldom. Returns the episode's walk,
 * which is COMPLETE if `*chosen` was set. */
const Walk *choose_step(Walker *walker, const Plan *plan, const Filter *filter, u64 episode, u64 *random, u64 *chosen);
