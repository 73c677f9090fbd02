/* SplitMix64 (Steele, Lea and Flood, 2014): one word of state, so a draw that fails is undone by a copy. */
#pragma once

#include "ring/base.h"

#define RANDOM_STEP 0x9e3779b97f4a7c15

static inline u64 random_bits(u64 *state) {
    u64 bits = *state += RANDOM_STEP;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static inline u64 random_below(u64 *state, u64 bound) { return high_product(random_bits(state), bound); }
