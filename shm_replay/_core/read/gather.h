/* Copying walked windows into given memory. A window touches only its own part of that, and its own Place. */
#pragma once

#include "read/walk.h"

/* What copying has learnt of a stop. */
typedef struct {
    const char *unpacked;     /* where one of its compressed values already is in the batch, ... */
    size_t unpacked_from;     /* ... and that value's offset in the row */
    const Column *annotation; /* the annotation last read, ... */
    bool has_annotation;      /* ... and whether it was there: a second look might disagree with the value copied */
} Memo;

/* Where a window goes. */
typedef struct {
    Walk *walk;
    size_t row, step; /* the second is along the axis of the outputs AT_REST */
    Memo *memos;      /* zeroed, one for each stop, if the plan has compressed values or annotations */
} Place;

typedef struct {
    const Plan *plan;
    char **arrays; /* per output */
    size_t size;   /* their rows */
    const Outlines *outlines;
    bool in_bulk;  /* see bulk.h */
    Row *upcoming; /* the next group's first anchor, if known: only a hint */
    char *scratch; /* for compressed values, and for sums of values that can be rewritten */
} Gather;

#define NOWHERE SIZE_MAX

/* For an output that has no time axis. */
static inline size_t stop_at(const Walk *walk, Where where) {
    switch (where) {
    case AT_ANCHOR: return walk->anchor;
    case AT_FIRST: return walk->first;
    case AT_LAST: return walk->last;
    default: return walk->verdict == COMPLETE ? walk->sought : NOWHERE; /* AT_GOAL */
    }
}

/* The places are consecutive rows. What it copies is only right if the walk still holds afterwards. If it can tell that
 * it is not, the walk is LOST. */
void gather_windows(const Gather *gather, const Place *places, size_t count);
/* For a plain plan: copies these rows to those of the batch from `first` on. */
void gather_plain(const Gather *gather, Row *const *rows, size_t count, size_t first);
