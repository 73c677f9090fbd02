#include "index/kernels.h"

#include "index/power.h"
#include "index/vectors.h"
#include "ring/random.h"

/* Lays a node's children end to end, lane by lane, and finds the one under a random point. Every four lanes of a
 * vector of type F (I as integers) serve a node of their own. The macros that it uses work within those four. */
#define FIND_CHILDREN(F, I, nodes, bits)                                                                        \
    ({                                                                                                          \
        F one = PART(nodes, 0), two = one + PART(nodes, 1), three = two + PART(nodes, 2);                       \
        F lane = three + PART(nodes, 3), end = lane + (F)SHIFT(lane, 1);                                        \
        end += (F)SHIFT(end, 2);                                                                                \
        F start = (F)SHIFT(end, 1), share = __builtin_convertvector(((I)SPREAD(bits) >> 8 & 0xffffff) | 1, F);  \
        F point = (F)PERMUTE(end, 3, 3, 3, 3) * (share * 0x1p-24f);                                             \
        I passed = (start + one <= point) + (start + two <= point) + (start + three <= point) + (end <= point); \
        passed += (I)PERMUTE((F)passed, 2, 3, 0, 1);                                                            \
        I place = -(passed + (I)PERMUTE((F)passed, 1, 0, 3, 2));                                                \
        (place & 3) << 2 | (place >> 2 & 3);                                                                    \
    })

/* The first two are plain loops, for the compiler to vectorise. */
#define DEFINE_KERNELS(variant, attributes, width)                                                              \
    attributes static void masses_##variant(const float *priorities, size_t count, float epsilon, float alpha,  \
                                            float *masses) {                                                    \
        for (size_t at = 0; at < count; at++) masses[at] = mass_for(priorities[at], epsilon, alpha);            \
    }                                                                                                           \
    attributes static void weights_##variant(float *masses, size_t count, float least, double beta) {           \
        for (size_t at = 0; at < count; at++) masses[at] = (float)power((double)least / masses[at], beta, 160); \
    }                                                                                                           \
    attributes static void descend_##variant(const Node *level, u64 random, u32 *places, u32 last) {            \
        typedef float F __attribute__((vector_size(16 * width)));                                               \
        typedef int32_t I __attribute__((vector_size(16 * width)));                                             \
        u64 pairs[CHOICES / 2];                                                                                 \
        u32 bits[CHOICES], children[CHOICES];                                                                   \
        for (u64 at = 0; at < CHOICES / 2; at++) pairs[at] = random_bits(&(u64){random + at * RANDOM_STEP});    \
        memcpy(bits, pairs, sizeof bits);                                                                       \
        for (int at = 0; at < CHOICES; at += width) {                                                           \
            const Node *nodes[width];                                                                           \
            for (int lane = 0; lane < width; lane++) nodes[lane] = &level[places[at + lane]];                   \
            I found = FIND_CHILDREN(F, I, nodes, (bits + at));                                                  \
            KEEP_FIRSTS(children + at, found);                                                                  \
        }                                                                                                       \
        for (int at = 0; at < CHOICES; at++) places[at] = MIN(places[at] * FAN + children[at], last);           \
    }                                                                                                           \
    static const Kernels variant = {#variant, masses_##variant, weights_##variant, descend_##variant};

#define QUARTER(node, part) (((const Floats *)(node)->mass)[part])

/* SSE2 or NEON */
#define PART(nodes, part) QUARTER(nodes[0], part)
#define SPREAD(bits) ((Ints){0} + (int32_t)bits[0])
#define SHIFT(vector, lanes) SHUFFLE((Floats){0}, vector, 4 - lanes, 5 - lanes, 6 - lanes, 7 - lanes)
#define PERMUTE(vector, ...) SHUFFLE(vector, vector, __VA_ARGS__)
#define KEEP_FIRSTS(to, found) (*(to) = (u32)found[0])
DEFINE_KERNELS(baseline, , 1)

u32 child_under(const Node *node, u32 bits) { return (u32)FIND_CHILDREN(Floats, Ints, (&node), (&bits))[0]; }

#if defined(__x86_64__)
#undef PART
#undef SPREAD
#undef SHIFT
#undef PERMUTE
#undef KEEP_FIRSTS
#define PART(nodes, part) _mm256_set_m128(QUARTER(nodes[1], part), QUARTER(nodes[0], part))
#define SPREAD(bits) _mm256_set_m128i(_mm_set1_epi32((int)bits[1]), _mm_set1_epi32((int)bits[0]))
#define SHIFT(vector, lanes) _mm256_slli_si256((__m256i)vector, 4 * lanes)
#define PERMUTE(vector, a, b, c, d) _mm256_permute_ps(vector, _MM_SHUFFLE(d, c, b, a))
#define KEEP_FIRSTS(to, found) ((to)[0] = (u32)found[0], (to)[1] = (u32)found[4])
DEFINE_KERNELS(avx2, __attribute__((target("avx2"))), 2)

#undef PART
#undef SPREAD
#undef SHIFT
#undef PERMUTE
#undef KEEP_FIRSTS
#define PAIR(nodes, first, part) _mm256_set_m128(QUARTER(nodes[first + 1], part), QUARTER(nodes[first], part))
#define PART(nodes, part) _mm512_insertf32x8(_mm512_castps256_ps512(PAIR(nodes, 0, part)), PAIR(nodes, 2, part), 1)
#define SPREAD(bits)                                                                            \
    _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3), \
                             _mm512_castsi128_si512(_mm_loadu_si128((const __m128i *)bits)))
#define SHIFT(vector, lanes) _mm512_bslli_epi128((__m512i)vector, 4 * lanes)
#define PERMUTE(vector, a, b, c, d) _mm512_permute_ps(vector, _MM_SHUFFLE(d, c, b, a))
#define KEEP_FIRSTS(to, found)                                                         \
    _mm_storeu_si128((__m128i *)(to), _mm512_castsi512_si128(_mm512_permutexvar_epi32( \
                                          _mm512_castsi128_si512(_mm_setr_epi32(0, 4, 8, 12)), (__m512i)found)))
DEFINE_KERNELS(avx512, __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl"))), 4)
#endif

const Kernels *kernels = &baseline;

const Kernels *kernels_available(int index) {
    if (index == 0) return &baseline;
#if defined(__x86_64__)
    __builtin_cpu_init();
    bool has_avx512 =
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (index == 1 && __builtin_cpu_supports("avx2")) return &avx2;
    if (index == 2 && has_avx512) return &avx512;
#endif
    return NULL;
}

__attribute__((constructor)) static void choose_kernels(void) {
    for (int index = 1; kernels_available(index); index++) kernels = kernels_available(index);
}
