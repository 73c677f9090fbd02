/* Reading the numbers that are summed, whatever their type. */
#pragma once

#include <math.h>

#include "read/plan.h"

static inline double half_to_double(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size =
        exponent == 31 ? (fraction ? NAN : INFINITY) : ldexp(exponent ? fraction + 1024 : 2 * fraction, exponent - 25);
    return bits >> 15 ? -size : size;
}

static inline size_t elements_of(const Output *output) { return output->size / output->pad_size; }

static inline const char *stored_value(const Output *output, const Row *row) { return value_in(row, output->column); }

static inline double number_in(const Output *output, const char *value, size_t element) {
    const char *from = value + element * output->item_size;
#define READ(type)                        \
    ({                                    \
        type read;                        \
        memcpy(&read, from, sizeof read); \
        read;                             \
    })
    size_t size = output->item_size;
    if (output->kind == 'f') return size == 4 ? READ(float) : size == 8 ? READ(double) : half_to_double(READ(uint16_t));
    if (output->kind == 'i')
        return (double)(size == 8   ? READ(int64_t)
                        : size == 4 ? READ(int32_t)
                        : size == 2 ? READ(int16_t)
                                    : READ(int8_t));
    return (double)(size == 8 ? READ(u64) : size == 4 ? READ(u32) : size == 2 ? READ(uint16_t) : READ(uint8_t));
#undef READ
}

/* The return from a step on, given that from the next. Every sum is made this way, so all give the same bits. */
static inline double return_from(double reward, u64 link, double gamma, double later) {
    return reward + (link & LAST ? 0 : gamma * later);
}
