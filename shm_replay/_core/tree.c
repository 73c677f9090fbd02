#include "tree.h"

#include "random.h"

/* Four lanes, which every x86-64 and AArch64 processor has. A node is four of these. */
typedef float Floats __attribute__((vector_size(16), may_alias));
typedef int32_t Ints __attribute__((vector_size(16), may_alias));

#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Ints){__VA_ARGS__})
#endif

#if defined(__x86_64__)
#include <xmmintrin.h>
static inline Floats lesser(Floats a, Floats b) { return _mm_min_ps(a, b); }
#else
#include <arm_neon.h>
static inline Floats lesser(Floats a, Floats b) { return vminq_f32(a, b); }
#endif

static inline float sum_of(const float *values) {
    const Floats *part = (const Floats *)values;
    Floats sum = (part[0] + part[1]) + (part[2] + part[3]);
    sum += SHUFFLE(sum, sum, 2, 3, 0, 1);
    return sum[0] + sum[1];
}

static inline Floats zero_to_infinity(Floats values) {
    return (Floats)((Ints)values | ((values == 0) & (int32_t)bits_of(INFINITY)));
}

static inline float least_positive(const float *values) {
    const Floats *part = (const Floats *)values;
    Floats least = lesser(lesser(zero_to_infinity(part[0]), zero_to_infinity(part[1])),
                          lesser(zero_to_infinity(part[2]), zero_to_infinity(part[3])));
    least = lesser(least, SHUFFLE(least, least, 2, 3, 0, 1));
    return lesser(least, SHUFFLE(least, least, 1, 0, 3, 2))[0];
}

static float highest_of(const float *values) {
    float highest = 0;
    for (int child = 0; child < FAN; child++) highest = MAX(highest, values[child]);
    return highest;
}

static inline float least_below(const Tree *tree, int level, u64 index) {
    const Node *node = &tree->nodes[level][index];
    return least_positive(level ? node->least : node->mass);
}

float tree_least(const Tree *tree) { return least_below(tree, tree->levels - 1, 0); }
float tree_peak(const Tree *tree) { return highest_of(tree->peaks[tree->levels - 1]); }

void tree_refresh(Tree *tree, u32 *changed, size_t count) {
    for (int level = 0; level + 1 < tree->levels; level++) {
        if (count >= tree->count[level]) { /* near the root, it is less work to do every node once */
            count = tree->count[level];
            for (u32 index = 0; index < count; index++) changed[index] = index * FAN;
        }
        size_t kept = 0;
        for (size_t at = 0; at < count; at++) {
            u32 index = changed[at] / FAN;
            if (kept && changed[kept - 1] == index) continue;
            changed[kept++] = index;
            Node *parent = &tree->nodes[level + 1][index / FAN];
            parent->mass[index % FAN] = sum_of(tree->nodes[level][index].mass);
            parent->least[index % FAN] = least_below(tree, level, index);
            if (tree->keeps_peaks) tree->peaks[level + 1][index] = highest_of(&tree->peaks[level][index * FAN]);
        }
        count = kept;
        FAULT_POINT("refresh");
    }
}

/* Lays the children end to end, lane by lane, and finds the one under a random point. */
static inline u32 child_under(const Node *node, u32 bits) {
    const Floats *part = (const Floats *)node->mass, zero = {0};
    Floats one = part[0], two = one + part[1], three = two + part[2], lane = three + part[3];
    Floats end = lane + SHUFFLE(zero, lane, 0, 4, 5, 6);
    end += SHUFFLE(zero, end, 0, 1, 4, 5);
    Floats start = SHUFFLE(zero, end, 0, 4, 5, 6);
    Floats point = SHUFFLE(end, end, 3, 3, 3, 3) * ((float)(int32_t)(bits >> 8 | 1) * 0x1p-24f);
    Ints passed = (start + one <= point) + (start + two <= point) + (start + three <= point) + (end <= point);
    passed += SHUFFLE(passed, passed, 2, 3, 0, 1);
    u32 place = (u32) - (passed[0] + passed[1]);
    return place % 4 * 4 + place / 4 % 4;
}

/* Each level takes new random bits: one float could not address a leaf among millions. */
static inline u32 choose_child(const Node *node, u32 bits, u64 *random) {
    u32 child = child_under(node, bits);
    /* Rounding can put the point on an empty child, about once in ten million. */
    for (int tries = 0; !(node->mass[child] > 0) && tries < 8; tries++)
        child = child_under(node, (u32)random_bits(random));
    return child;
}

void tree_draw(const Tree *tree, u64 *shared_random, Pick *picks, size_t count) {
    u64 random = *shared_random, bits = 0;
    for (size_t at = 0; at < count; at++) picks[at].slot = 0;
    /* The whole batch goes down a level at a time, so that its cache misses overlap. */
    for (int level = tree->levels - 1; level >= 0; level--) {
        const Node *nodes = tree->nodes[level], *below = level ? tree->nodes[level - 1] : NULL;
        u32 last = level ? (u32)tree->count[level - 1] - 1 : 0;
        for (size_t at = 0; at < count; at++) {
            bits = at % 2 ? bits >> 32 : random_bits(&random);
            Pick *pick = &picks[at];
            const Node *node = &nodes[pick->slot];
            u32 child = choose_child(node, (u32)bits, &random), index = pick->slot * FAN + child;
            if (level) {
                pick->slot = MIN(index, last); /* only a damaged tree points past its end */
                __builtin_prefetch(below[pick->slot].mass);
                __builtin_prefetch(below[pick->slot].least);
            } else {
                *pick = (Pick){.slot = index, .tag = node->tag[child], .mass = node->mass[child]};
            }
        }
    }
    *shared_random = random;
}
