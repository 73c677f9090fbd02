#include "index/tree.h"

#include <float.h>

#include "ring/random.h"
#include "index/vectors.h"

enum { PICKS_AT_ONCE = 256, CACHED_NODES = 32 };

inline float sum_of(const float *values) {
    const Floats *part = (const Floats *)values;
    Floats sum = (part[0] + part[1]) + (part[2] + part[3]);
    sum += SHUFFLE(sum, sum, 2, 3, 0, 1);
    return sum[0] + sum[1];
}

/* One less in its bits, a positive float keeps its order, and a zero becomes a NaN, which `lesser` passes over. */
static inline float least_positive(const float *values) {
    typedef u32 Bits __attribute__((vector_size(16), may_alias)); /* unsigned, so that damaged values wrap */
    const Bits *part = (const Bits *)values;
    Floats least = (Floats)((Bits){0} + bits_of(FLT_MAX));
    for (int at = 0; at < FAN / 4; at++) least = lesser((Floats)(part[at] - 1), least);
    least = lesser(least, SHUFFLE(least, least, 2, 3, 0, 1));
    return ((Floats)((Bits)lesser(least, SHUFFLE(least, least, 1, 0, 3, 2)) + 1))[0];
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

/* Recomputes what the parents say of the nodes that hold these children, and leaves those nodes in their place. */
static ALWAYS_INLINE size_t refresh_level(Tree *tree, int level, bool is_of_leaves, u32 *changed, size_t count) {
    const Node *nodes = tree->nodes[level];
    Node *parents = tree->nodes[level + 1];
    size_t kept = 0;
    u32 previous = UINT32_MAX;
    for (size_t at = 0; at < count; at++) {
        u32 index = changed[at] / FAN;
        if (index == previous) continue;
        changed[kept++] = previous = index;
        parents[index / FAN].mass[index % FAN] = sum_of(nodes[index].mass);
        parents[index / FAN].least[index % FAN] = least_positive(is_of_leaves ? nodes[index].mass : nodes[index].least);
    }
    for (size_t at = 0; tree->keeps_peaks && at < kept; at++)
        tree->peaks[level + 1][changed[at]] = highest_of(&tree->peaks[level][changed[at] * FAN]);
    return kept;
}

void tree_refresh(Tree *tree, u32 *changed, size_t count) {
    if (tree->changes && LOAD(*tree->changes, relaxed)) log_changes(tree, changed, count);
    for (int level = 0; level + 1 < tree->levels; level++) {
        if (count >= tree->count[level]) { /* near the root, it is less work to do every node once */
            count = tree->count[level];
            for (u32 index = 0; index < count; index++) changed[index] = index * FAN;
        }
        count = level ? refresh_level(tree, level, false, changed, count)
                      : refresh_level(tree, level, true, changed, count);
        FAULT_POINT("refresh");
    }
}

/* Takes a party of picks from nodes of one level to their children, or at the leaves to their rows. */
static ALWAYS_INLINE void descend(const Tree *tree, size_t level, u64 random, u32 *places, Pick *picks, size_t count,
                                  Drawn drawn) {
    for (size_t at = count; at < CHOICES; at++) places[at] = 0;
    u32 last = level ? (u32)tree->count[level - 1] - 1 : UINT32_MAX;
    kernels->descend(tree->nodes[level], random, places, last);
    const Node *below = tree->nodes[level ? level - 1 : 0];
    for (size_t at = 0; level && last >= CACHED_NODES && at < count; at++) {
        prefetch(below[places[at]].mass);
        if (level == 1) prefetch(below[places[at]].tag);
    }
    for (size_t at = 0; !level && at < count; at++) {
        u32 slot = places[at];
        picks[at] = (Pick){slot, below[slot / FAN].tag[slot % FAN], below[slot / FAN].mass[slot % FAN]};
        if (drawn.size) prefetch_bytes(drawn.rows + slot * drawn.row_size, drawn.size);
    }
}

/* The picks go down in parties, each a level behind the one before. So some are always waiting for memory while others
 * compute. Each level has new random bits, as one float could not address a leaf among millions. They are dealt out as
 * if each PICKS_AT_ONCE went down together. */
void tree_draw(const Tree *tree, u64 *random, Pick *picks, size_t count, Drawn drawn) {
    const size_t levels = (size_t)tree->levels, parties = (count + CHOICES - 1) / CHOICES,
                 together = PICKS_AT_ONCE / CHOICES;
    u32 places[MAX_LEVELS][CHOICES];
    for (size_t time = 0; time < parties + levels - 1; time++) {
        memset(places[time % MAX_LEVELS], 0, sizeof *places);
        if (time >= levels && (time + 1 - levels) * CHOICES >= drawn.count) drawn.size = 0;
        for (size_t depth = MIN(time + 1, levels); depth-- && time - depth < parties;) {
            size_t party = time - depth, first = party / together * together, at = party * CHOICES;
            size_t order = first * levels + depth * MIN(together, parties - first) + party - first;
            u64 state = *random + order * (CHOICES / 2) * RANDOM_STEP;
            if (count - at >= CHOICES) /* a constant, for the loops to unroll */
                descend(tree, levels - 1 - depth, state, places[party % MAX_LEVELS], picks + at, CHOICES, drawn);
            else
                descend(tree, levels - 1 - depth, state, places[party % MAX_LEVELS], picks + at, count - at, drawn);
        }
    }
    *random += parties * levels * (CHOICES / 2) * RANDOM_STEP;
}
