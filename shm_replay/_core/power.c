#include "power.h"

/* The same two loops, for the compiler to vectorise for each instruction set. */
#define DEFINE_POWERS(variant, attributes)                                                                      \
    attributes static void masses_##variant(const float *priorities, size_t count, float epsilon, float alpha,  \
                                            float *masses) {                                                    \
        for (size_t at = 0; at < count; at++) masses[at] = mass_for(priorities[at], epsilon, alpha);            \
    }                                                                                                           \
    attributes static void weights_##variant(float *masses, size_t count, float least, double beta) {           \
        for (size_t at = 0; at < count; at++) masses[at] = (float)power((double)least / masses[at], beta, 160); \
    }                                                                                                           \
    static const Powers variant = {#variant, masses_##variant, weights_##variant};

DEFINE_POWERS(baseline, ) /* SSE2 or NEON */
#if defined(__x86_64__)
DEFINE_POWERS(avx2, __attribute__((target("avx2"))))
DEFINE_POWERS(avx512, __attribute__((target("avx512f,avx512dq,avx512vl"))))
#endif

const Powers *powers = &baseline;

const Powers *powers_available(int index) {
    if (index == 0) return &baseline;
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (index == 1 && __builtin_cpu_supports("avx2")) return &avx2;
    if (index == 2 && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) return &avx512;
#endif
    return NULL;
}

__attribute__((constructor)) static void choose_powers(void) {
    for (int index = 1; powers_available(index); index++) powers = powers_available(index);
}
