/* Choosing rows by their values. A filter is some terms, each a range for one number, and a row must meet them all. */
#pragma once

#include "index/tree.h"
#include "read/plan.h"

typedef struct {
    What what; /* FIELD, ANNOTATION, HAS_ANNOTATION or TRUNCATED, as for an output */
    const Column *column;
    char kind;      /* f, i, u or b, as numpy names it */
    u64 low, width; /* of the range of ranks, modulo 2^64 */
} Term;

typedef struct {
    const Ring *ring;
    int term_count;
    Term *terms;

    /* Set by filter_finish. */
    u32 kinds;       /* of the edits that can change its verdicts; see ring/edits.h */
    bool tests_cuts; /* which change them too */
} Filter;

void filter_finish(Filter *filter);

/* An integer that is in the order of the numbers of this type. Both zeros have one rank, and NaNs lie beyond the
 * infinities. */
static ALWAYS_INLINE u64 rank_of(char kind, const char *value, size_t size) {
    u64 bits = 0, sign = (u64)1 << (8 * size - 1);
    switch (size) {
    case 1: memcpy(&bits, value, 1); break;
    case 2: memcpy(&bits, value, 2); break;
    case 4: memcpy(&bits, value, 4); break;
    default: memcpy(&bits, value, 8);
    }
    u64 if_negative = -(u64) !!(bits & sign); /* a mask, as a branch would be a coin's toss */
    if (kind == 'f') return ((bits & ~sign) ^ if_negative) - if_negative;
    return kind == 'i' ? (bits ^ sign) - sign : bits;
}

static inline bool is_in_range(const Term *term, const char *value, size_t size) {
    return rank_of(term->kind, value, size) - term->low <= term->width;
}

bool changing_term_passes(const Ring *ring, const Term *term, Row *row, u64 id);

/* For a step that was seen in its row. The verdict is only right if the row still holds afterwards. */
static inline bool filter_passes(const Filter *filter, Row *row, u64 id) {
    bool passes = true;
    for (const Term *term = filter->terms, *end = term + filter->term_count; term < end; term++)
        passes &= term->what == FIELD && !term->column->annotation
                      ? is_in_range(term, (const char *)row + term->column->offset, term->column->size)
                      : changing_term_passes(filter->ring, term, row, id);
    return passes;
}

static inline bool can_change(const Filter *filter) { return filter->kinds || filter->tests_cuts; }
/* Differs once any value that it tests has been rewritten, even if back to what it was. */
u64 filter_version(const Filter *filter, u64 id);
/* Whether the step fails, and will until the log of edits names its slot. */
bool fails_until_edited(const Filter *filter, Row *row, u64 id);

/* Drops most of the picks whose rows fail, at one cache miss each and without a branch. Returns how many are left,
 * which are in their order, and have yet to be tested. */
size_t filter_thin_out(const Filter *filter, Pick *picks, size_t count);

/* Where it looks first, for so many picks. */
Drawn filter_first_look(const Filter *filter, size_t count);

/* Unless it is inlined at once, GCC finds that it has no effect, and drops the call. */
static ALWAYS_INLINE void prefetch_terms(const Filter *filter, u64 slot) {
    const char *row = (const char *)row_at(filter->ring, slot);
    prefetch(row);
    for (const Term *term = filter->terms, *end = term + filter->term_count; term < end; term++) {
        const Column *column = term->column;
        if (column->annotation) prefetch(annotation_word(filter->ring, column->annotation, slot));
        if (column->annotation != column) prefetch(row + column->offset);
    }
}
