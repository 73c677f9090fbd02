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
    /* For each of CHOICES nodes, the child that its random bits fall on. By rounding, that can be an empty one. */
    void (*children)(const Node *const *nodes, const u32 *bits, u32 *children);
} Kernels;

/* The widest that this processor can run, unless a test has chosen another. */
extern const Kernels *kernels;
/* Those that it can run, narrowest first, and then null. */
const Kernels *kernels_available(int index);
/* As `children`, for one node. */
u32 child_under(const Node *node, u32 bits);
