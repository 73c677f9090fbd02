/* How the trees and the dirty bits lie in memory. */
#pragma once

#include "ring/base.h"

enum { MAX_TREES = 16, MAX_LEVELS = 8, FAN = 16 };

/* Guarded by the index lock. A leaf node keeps its rows' tags where a higher one keeps least masses. */
typedef struct {
    alignas(128) float mass[FAN];
    union {
        float least[FAN];
        u32 tag[FAN];
    };
} Node;

typedef struct {
    float alpha, epsilon;
    double most;      /* the highest priority whose mass is allowed */
    u64 stride;       /* only steps whose index in the episode is a multiple of this have mass */
    bool keeps_peaks; /* the default priority is the highest stored, not the highest seen */
    int levels;       /* level 0 holds the leaves */
    u64 count[MAX_LEVELS];
    Node *nodes[MAX_LEVELS];
    float *peaks[MAX_LEVELS];
    /* The leaves that were changed last, in a circle, and how many there ever were. Null in a private tree.
     * None is logged until the first sieve counts from 1. */
    u32 *changed;
    u64 changed_room;
    Word *changes; /* relaxed: without the lock it is only read for an estimate */
} Tree;

typedef struct {
    int levels;
    u64 count[MAX_LEVELS];
    Word *words[MAX_LEVELS];
} Dirty;
