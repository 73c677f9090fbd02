#include "bind/casts.h"

static ALWAYS_INLINE bool cast_loop(int to_type, char *restrict to, int from_type, const char *restrict from,
                                    size_t count) {
    u32 misfits = 0;
    for (size_t at = 0; at < count; at++)
        misfits |= store_number(to_type, to + at * size_of_type(to_type),
                                load_number(from_type, from + at * size_of_type(from_type)));
    return !misfits;
}

/* The two switches have the compiler make a loop for each pair of types. */
#define EACH_REAL(DO) EACH_INTEGER(DO) DO(NPY_HALF) DO(NPY_FLOAT32) DO(NPY_FLOAT64)

static ALWAYS_INLINE bool cast_to(int to_type, char *to, int from_type, const char *from, size_t count) {
    switch (from_type) {
#define FROM(type, ...) \
    case type: return type != to_type && cast_loop(to_type, to, type, from, count);
        EACH_REAL(FROM)
        FROM(BFLOAT16)
    default: return false;
    }
}

static bool cast_finite_reals(int to_type, char *to, int from_type, const char *from, size_t count) {
    switch (to_type) {
#define TO(type, ...) \
    case type: return cast_to(type, to, from_type, from, count);
        EACH_REAL(TO)
    default: return false;
    }
}

/* Whether a number that is not finite is stored as numpy stores it, whose NaN to or from a half varies by build. */
static bool stays_unbounded(int to_type, int from_type, const char *from, Number number) {
    if (number.kind == COMPLEX || !PyTypeNum_ISFLOAT(to_type)) return false;
    if (from_type == NPY_HALF) return (GET(uint16_t, from) & 0x7FFF) == 0x7C00;
    double real = ROUNDED(double, number);
    return isinf(real) || (isnan(real) && to_type != NPY_HALF && from_type != BFLOAT16);
}

bool cast_numbers(int to_type, char *to, int from_type, const char *from, size_t count, bool finite) {
    size_t to_size = size_of_type(to_type), from_size = size_of_type(from_type);
    if (to_type == from_type) return memcpy(to, from, count * to_size), !finite || all_finite(to_type, to, count);
    if (cast_finite_reals(to_type, to, from_type, from, count)) return true;
    for (; count--; to += to_size, from += from_size) {
        Number number = load_number(from_type, from);
        if (store_number(to_type, to, number) && (finite || !stays_unbounded(to_type, from_type, from, number)))
            return false;
    }
    return true;
}

bool all_finite(int type, const char *data, size_t count) {
    int finite = true;
    if (PyTypeNum_ISCOMPLEX(type)) count *= 2;
    if (type == NPY_HALF)
        for (size_t at = 0; at < count; at++) finite &= (GET(uint16_t, data + 2 * at) & 0x7C00) != 0x7C00;
    else if (type == NPY_FLOAT32 || type == NPY_COMPLEX64)
        for (size_t at = 0; at < count; at++) finite &= fabsf(GET(float, data + 4 * at)) <= FLT_MAX;
    else if (type == NPY_FLOAT64 || type == NPY_COMPLEX128)
        for (size_t at = 0; at < count; at++) finite &= fabs(GET(double, data + 8 * at)) <= DBL_MAX;
    return finite;
}
