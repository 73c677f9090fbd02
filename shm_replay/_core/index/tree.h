/* A sum tree with sixteen children to a node. Everything here but tree_mass needs the index lock. */
#pragma once

#include <math.h>

#include "index/kernels.h"
#include "index/power.h"

/* A row that was drawn and is yet to be checked. A tag of 0 accepts whichever row is in the slot. */
typedef struct {
    u32 slot, tag;
    float mass;
} Pick;

static inline float tree_mass(const Tree *tree, float priority) {
    return mass_for(priority, tree->epsilon, tree->alpha);
}

static inline Node *tree_leaf(const Tree *tree, u64 slot) { return &tree->nodes[0][slot / FAN]; }

/* The sums above the leaf are out of date until tree_refresh. */
static inline void tree_set(Tree *tree, u64 slot, u32 tag, float mass, float priority) {
    tree_leaf(tree, slot)->mass[slot % FAN] = mass;
    tree_leaf(tree, slot)->tag[slot % FAN] = tag;
    if (tree->keeps_peaks) tree->peaks[0][slot] = priority;
}

/* Recomputes the ancestors of these slots from their children, so errors never add up. Overwrites `slots`. */
void tree_refresh(Tree *tree, u32 *slots, size_t count);
/* Of a node's FAN masses. */
float sum_of(const float *values);
/* The least positive mass, or infinity if there is none. */
float tree_least(const Tree *tree);
float tree_total(const Tree *tree);
float tree_peak(const Tree *tree);
/* What to prefetch of the rows of the first so many picks. All zeros is nothing. */
typedef struct {
    const char *rows;
    size_t row_size, size, count;
} Drawn;
/* Draws with replacement. The tree must hold some mass. Slots stay below the capacity rounded up to FAN.
 * About once in ten million, rounding leads to a pick of no mass, which the caller rejects. */
void tree_draw(const Tree *tree, u64 *random, Pick *picks, size_t count, Drawn drawn);
