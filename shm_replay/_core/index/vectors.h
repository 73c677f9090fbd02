/* Four lanes, which every x86-64 and AArch64 processor has. A tree's node is four of these. */
#pragma once

#include <stdint.h>

typedef float Floats __attribute__((vector_size(16), may_alias));
typedef int32_t Ints __attribute__((vector_size(16), may_alias));

#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Ints){__VA_ARGS__})
#endif

/* The second, where the first is a NaN. */
#if defined(__x86_64__)
#include <immintrin.h>
static inline Floats lesser(Floats a, Floats b) { return _mm_min_ps(a, b); }
#else
#include <arm_neon.h>
static inline Floats lesser(Floats a, Floats b) { return vminnmq_f32(a, b); }
#endif
