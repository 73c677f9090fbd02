/* The loops that gain from wide vectors, in one variant for each instruction set. All variants give the same
 * bits, so a seed draws the same rows on any machine. */
#pragma once

#include "index/nodes.h"

enum { CHOICES = 16 };

typedef struct {
    const char *name;
    void (*masses)(const float *priorities, size_t count, float epsilon, float alpha, float *masses);
    /* Turns masses into (least / mass) ^ beta. */
    void (*weights)(float *masses, size_t count, float least, double beta);
    /* Replaces each of CHOICES places among these nodes by that of a random child, which by rounding can be an empty
     * one. Only in a damaged tree would it lie beyond the `last`. */
    void (*descend)(const Node *level, u64 random, u32 *places, u32 last);
} Kernels;

/* The widest that this processor can run, unless a test has chosen another. */
extern const Kernels *kernels;
/* Those that it can run, narrowest first, and then null. */
const Kernels *kernels_available(int index);
/* The child of one node that these random bits fall on. */
u32 child_under(const Node *node, u32 bits);
