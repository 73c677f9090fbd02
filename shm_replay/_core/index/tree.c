#include "index/tree.h"

#include "ring/random.h"
#include "index/vectors.h"

enum { PICKS_AT_ONCE = 256, CACHED_NODES = 32 };

inline float sum_of(const float *values) {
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
float tree_total(const Tree *tree) { return sum_of(tree->nodes[tree->levels - 1]->mass); }
float tree_peak(const Tree *tree) { return highest_of(tree->peaks[tree->levels - 1]); }

static void log_changes(Tree *tree, const u32 *slots, size_t count) {
    u64 changes = LOAD(*tree->changes, relaxed), place = changes % tree->changed_room;
    for (size_t at = 0; at < count; at++) {
        tree->changed[place] = slots[at] / FAN;
        if (++place == tree->changed_room) place = 0;
    }
    STORE(*tree->changes, changes + count, relaxed);
}

void tree_refresh(Tree *tree, u32 *changed, size_t count) {
    if (tree->changes && LOAD(*tree->changes, relaxed)) log_changes(tree, changed, count);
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

/* Takes up to CHOICES picks from nodes of one level to their children. Each level has new random bits, as one
 * float could not address a leaf among millions. */
static inline void descend(const Tree *tree, int level, u64 *random, Pick *picks, size_t count) {
    const Node *nodes[CHOICES], *below = level ? tree->nodes[level - 1] : NULL;
    u32 bits[CHOICES], children[CHOICES], last = level ? (u32)tree->count[level - 1] - 1 : 0;
    for (size_t at = 0; at < CHOICES; at += 2) memcpy(&bits[at], &(u64){random_bits(random)}, sizeof(u64));
    for (size_t at = 0; at < CHOICES; at++) nodes[at] = &tree->nodes[level][at < count ? picks[at].slot : 0];
    kernels->children(nodes, bits, children);

    for (size_t at = 0; at < count; at++) {
        const Node *node = nodes[at];
        u32 child = children[at];
        /* Rounding can put the point on an empty child, about once in ten million. */
        for (int tries = 0; !(node->mass[child] > 0) && tries < 8; tries++)
            child = child_under(node, (u32)random_bits(random));
        u32 index = picks[at].slot * FAN + child;
        if (level) {
            picks[at].slot = index = MIN(index, last); /* only a damaged tree points past its end */
            if (last < CACHED_NODES) continue;
            __builtin_prefetch(below[index].mass);
            __builtin_prefetch(below[index].least);
        } else {
            picks[at] = (Pick){.slot = index, .tag = node->tag[child], .mass = node->mass[child]};
        }
    }
}

void tree_draw(const Tree *tree, u64 *shared_random, Pick *picks, size_t count) {
    u64 random = *shared_random;
    for (size_t at = 0; at < count; at++) picks[at].slot = 0;
    /* Many picks go down a level at a time, so that their cache misses overlap, but no more than the cache keeps. */
    for (size_t first = 0; first < count; first += PICKS_AT_ONCE) {
        size_t end = MIN(first + PICKS_AT_ONCE, count);
        for (int level = tree->levels - 1; level >= 0; level--)
            for (size_t at = first; at < end; at += CHOICES) {
                if (end - at >= CHOICES)
                    descend(tree, level, &random, picks + at, CHOICES); /* a constant, for the loops to unroll */
                else
                    descend(tree, level, &random, picks + at, end - at);
            }
    }
    *shared_random = random;
}
