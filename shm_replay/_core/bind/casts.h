/* Turning numbers of one type into another, exactly as `conform` (replay/schema/values.py) does. Where that would
 * refuse a number, or its bits are in doubt, these return false. Types are numpy's type numbers, or BFLOAT16. */
#pragma once

#include "bind/common.h"

#include <float.h>
#include <math.h>

enum { BFLOAT16 = NPY_HALF + 1 }; /* only read, from tensors */

/* type, lowest, highest */
#define EACH_INTEGER(DO)                \
    DO(NPY_BOOL, 0, 1)                  \
    DO(NPY_INT8, INT8_MIN, INT8_MAX)    \
    DO(NPY_INT16, INT16_MIN, INT16_MAX) \
    DO(NPY_INT32, INT32_MIN, INT32_MAX) \
    DO(NPY_INT64, INT64_MIN, INT64_MAX) \
    DO(NPY_UINT8, 0, UINT8_MAX)         \
    DO(NPY_UINT16, 0, UINT16_MAX) DO(NPY_UINT32, 0, UINT32_MAX) DO(NPY_UINT64, 0, UINT64_MAX)

/* Holds a number of any type exactly, in the member that its kind names. The narrow kinds fill vectors better. */
typedef struct {
    enum { SMALL, SIGNED, UNSIGNED, SINGLE, DOUBLE, COMPLEX } kind;
    int32_t small;
    int64_t whole;
    float single;
    double real, imaginary;
} Number;

/* 0 for a type that is left to Python. */
static ALWAYS_INLINE size_t size_of_type(int type) {
    static const uint8_t sizes[] = {[NPY_BOOL] = 1,    [NPY_INT8] = 1,      [NPY_UINT8] = 1,      [NPY_INT16] = 2,
                                    [NPY_UINT16] = 2,  [NPY_INT32] = 4,     [NPY_UINT32] = 4,     [NPY_INT64] = 8,
                                    [NPY_UINT64] = 8,  [NPY_HALF] = 2,      [BFLOAT16] = 2,       [NPY_FLOAT32] = 4,
                                    [NPY_FLOAT64] = 8, [NPY_COMPLEX64] = 8, [NPY_COMPLEX128] = 16};
    return (unsigned)type < sizeof sizes ? sizes[type] : 0;
}

/* These work at any alignment. */
#define GET(type, from) (*(type *)memcpy(&(type){0}, from, sizeof(type)))
#define PUT(type, to, value) memcpy(to, &(type){(type)(value)}, sizeof(type))
#define BITS_AS(type, bits_type, value) GET(type, &(bits_type){value})

/* NaN becomes infinity. */
static ALWAYS_INLINE float from_half(uint16_t half) {
    int exponent = half >> 10 & 31, digits = (half & 1023) | (exponent ? 1024 : 0);
    float unit = BITS_AS(float, u32, exponent == 31 ? 255u << 23 : (u32)(MAX(exponent, 1) + 127 - 25) << 23);
    return BITS_AS(float, u32, BITS_AS(u32, float, (float)digits *unit) | (u32)(half & 0x8000) << 16);
}

/* What is too large, and NaN, become infinity. */
static ALWAYS_INLINE uint16_t to_half(double value) {
    double size = fabs(value) < 65536 ? fabs(value) : 65536;
    u64 exponent = BITS_AS(u64, double, size > 0x1p-14 ? size : 0x1p-14) >> 52;
    /* The sum's last place is the half's last place, so the addition does the rounding. */
    u64 digits = BITS_AS(u64, double, size + BITS_AS(double, u64, (exponent + 42) << 52));
    return (uint16_t)((((exponent - (1023 - 14)) << 10) + digits) | (BITS_AS(u64, double, value) >> 48 & 0x8000));
}

static ALWAYS_INLINE Number load_number(int type, const char *from) {
    switch (type) {
    case NPY_BOOL: return (Number){SMALL, .small = MIN(GET(uint8_t, from), 1)};
    case NPY_INT8: return (Number){SMALL, .small = GET(int8_t, from)};
    case NPY_INT16: return (Number){SMALL, .small = GET(int16_t, from)};
    case NPY_INT32: return (Number){SMALL, .small = GET(int32_t, from)};
    case NPY_INT64: return (Number){SIGNED, .whole = GET(int64_t, from)};
    case NPY_UINT8: return (Number){SMALL, .small = GET(uint8_t, from)};
    case NPY_UINT16: return (Number){SMALL, .small = GET(uint16_t, from)};
    case NPY_UINT32: return (Number){SIGNED, .whole = GET(uint32_t, from)};
    case NPY_UINT64: return (Number){UNSIGNED, .whole = GET(int64_t, from)};
    case NPY_HALF: return (Number){SINGLE, .single = from_half(GET(uint16_t, from))};
    case BFLOAT16: return (Number){SINGLE, .single = BITS_AS(float, u32, (u32)GET(uint16_t, from) << 16)};
    case NPY_FLOAT32: return (Number){SINGLE, .single = GET(float, from)};
    case NPY_FLOAT64: return (Number){DOUBLE, .real = GET(double, from)};
    case NPY_COMPLEX64: return (Number){COMPLEX, .real = GET(float, from), .imaginary = GET(float, from + 4)};
    default: return (Number){COMPLEX, .real = GET(double, from), .imaginary = GET(double, from + 8)};
    }
}

/* The real part, in one rounding. */
#define ROUNDED(type, number)                            \
    (number.kind == SMALL      ? (type)number.small      \
     : number.kind == SIGNED   ? (type)number.whole      \
     : number.kind == UNSIGNED ? (type)(u64)number.whole \
     : number.kind == SINGLE   ? (type)number.single     \
                               : (type)number.real)

/* The stores return a "misfit", which is 0 if they stored the number or, in a floating type, a finite one nearest to
 * it. They do not branch on the value, so that loops are vectorised. */

static ALWAYS_INLINE u32 fold_bits(u64 bits) { return (u32)bits | (u32)(bits >> 32); }

/* `highest` is one less than a power of two, and `lowest` is 0 or its complement. */
static ALWAYS_INLINE u32 store_integer(char *to, size_t size, int64_t lowest, u64 highest, Number number) {
    u64 span = highest - (u64)lowest, whole = (u64)number.whole;
    u32 misfit;
    if (number.kind == SMALL) {
        whole = (u64)number.small;
        misfit = ((u32)number.small - (u32)lowest) & ~(u32)(lowest ? span : span & INT32_MAX);
    } else if (number.kind == SIGNED) {
        misfit = fold_bits((whole - (u64)lowest) & ~(lowest ? span : span & INT64_MAX));
    } else if (number.kind == UNSIGNED) {
        misfit = fold_bits(whole & ~highest);
    } else if (number.kind == SINGLE && size < 4) {
        int32_t small = (int32_t)((number.single >= lowest) & (number.single <= highest) ? number.single : 0);
        whole = (u64)small, misfit = (float)small != number.single;
    } else {
        double real = ROUNDED(double, number), within = (real >= lowest) & (real < highest + 1.0) ? real : 0;
        whole = highest > INT64_MAX ? (u64)within : (u64)(int64_t)within;
        misfit = (number.kind == COMPLEX) | ((highest > INT64_MAX ? (double)whole : (double)(int64_t)whole) != real);
    }
    size == 1   ? PUT(uint8_t, to, whole)
    : size == 2 ? PUT(uint16_t, to, whole)
    : size == 4 ? PUT(u32, to, whole)
                : PUT(u64, to, whole);
    return misfit;
}

static ALWAYS_INLINE u32 store_number(int type, char *to, Number number) {
    const bool is_complex = number.kind == COMPLEX;
    const double real = ROUNDED(double, number);
    switch (type) {
#define STORE_INTEGER(name, lowest, highest) \
    case name: return store_integer(to, size_of_type(name), lowest, highest, number);
        EACH_INTEGER(STORE_INTEGER)
    case NPY_HALF: return PUT(uint16_t, to, to_half(real)), is_complex | ((to_half(real) & 0x7C00) == 0x7C00);
    case NPY_FLOAT32:
        PUT(float, to, ROUNDED(float, number));
        return number.kind < SINGLE ? 0 : is_complex | !(fabsf(ROUNDED(float, number)) <= FLT_MAX);
    case NPY_FLOAT64:
        PUT(double, to, real);
        return number.kind < SINGLE    ? 0
               : number.kind == SINGLE ? !(fabsf(number.single) <= FLT_MAX)
                                       : is_complex | !(fabs(real) <= DBL_MAX);
    case NPY_COMPLEX64:
        PUT(float, to, ROUNDED(float, number)), PUT(float, to + 4, number.imaginary);
        return !(fabs(real) <= FLT_MAX && fabs(number.imaginary) <= FLT_MAX);
    default:
        PUT(double, to, real), PUT(double, to + 8, number.imaginary);
        return !(fabs(real) <= DBL_MAX && fabs(number.imaginary) <= DBL_MAX);
    }
}

/* Converts consecutive numbers. With `finite`, NaN and infinities are refused. */
bool cast_numbers(int to_type, char *to, int from_type, const char *from, size_t count, bool finite);
bool all_finite(int type, const char *data, size_t count);
