/* Clearing up after dead handles. Whoever finds one takes its seat as its heir, and finishes or undoes what it left.
 * The seat says where that can be, so the work does not grow with the ring. */
#pragma once

#include "ring/effort.h"
#include "ring/ring.h"

/* Never waits. False if the effort ran out: the rest is then left to the next caller, as if we had died. */
bool reap_the_dead(Ring *ring, Effort *effort);
