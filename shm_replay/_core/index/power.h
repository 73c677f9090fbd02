/* A power that vectorises. libm has none whose results in vectors equal its scalar ones, and they must: a mass
 * is computed alone or in a batch, and seeds repeat. */
#pragma once

#include "ring/base.h"

static inline u64 double_bits(double value) {
    u64 bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double double_of(u64 bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* For x > 0, to one part in 10^10. The result is kept within 2^-limit and 2^limit. No branches, tables or fused
 * operations, so that every vector width gives the same bits. */
static ALWAYS_INLINE double power(double x, double y, double limit) {
    /* x = m * 2^e with m within a factor of sqrt(2) of 1, and ln(m) = 2 * atanh((m - 1) / (m + 1)). */
    u64 bits = double_bits(x), biased = (bits + (0x3ff0000000000000 - 0x3fe6a09e667f3bcd)) >> 52;
    double m = double_of(bits - ((biased - 1023) << 52)), e = double_of(0x4330000000000000 | biased) - (0x1p52 + 1023);
    double s = (m - 1) / (m + 1), z = s * s;
    double series = 1 + z * (1. / 3 + z * (1. / 5 + z * (1. / 7 + z * (1. / 9 + z * (1. / 11 + z * (1. / 13))))));
    double t = y * (e + s * series * (2 / 0.6931471805599453));
    t = t > limit ? limit : t;
    t = t < -limit ? -limit : t;

    /* 2^t = 2^n * exp(f). Adding 1.5 * 2^52 rounds t to the integer n, and leaves that in the low bits. */
    double rounded = t + 0x1.8p52, f = (t - (rounded - 0x1.8p52)) * 0.6931471805599453;
    double tail = 1. / 120 + f * (1. / 720 + f * (1. / 5040 + f * (1. / 40320 + f * (1. / 362880))));
    double near_one = 1 + f * (1 + f * (1. / 2 + f * (1. / 6 + f * (1. / 24 + f * tail))));
    return double_of(double_bits(near_one) + (double_bits(rounded) << 52));
}

/* Positive masses stay within 2^-80 and 2^80, so that no sum overflows and no share vanishes in a float. */
enum { MAX_MASS_LOG2 = 80 };
static ALWAYS_INLINE float mass_for(float priority, float epsilon, float alpha) {
    double base = (double)priority + epsilon;
    u32 keeps = -(u32)((priority + epsilon != 0) | (alpha == 0)); /* a mask, which vectorises where a branch does not */
    return float_of(bits_of((float)power(base, alpha, MAX_MASS_LOG2)) & keeps);
}
