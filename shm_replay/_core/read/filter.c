#include "read/filter.h"

#include "ring/edits.h"

void filter_finish(Filter *filter) {
    for (const Term *term = filter->terms; term < filter->terms + filter->term_count; term++) {
        filter->kinds |= kind_of(filter->ring, term->column->annotation);
        filter->tests_cuts |= term->what == TRUNCATED;
    }
}

bool changing_term_passes(const Ring *ring, const Term *term, Row *row, u64 id) {
    const Column *column = term->column;
    const char *stored = (const char *)row + (column->annotation == column ? 0 : column->offset);
    if (term->what == HAS_ANNOTATION)
        return is_in_range(term, &(char){annotation_read(ring, column, id, NULL) == PRESENT}, 1);
    if (term->what == TRUNCATED) /* relaxed: only the flag is used */
        return is_in_range(term, &(char){*stored || LOAD(links_of(row)->next, relaxed) & CUT}, 1);
    char value[sizeof(u64)];
    Reading reading = annotation_read(ring, column->annotation, id, value);
    if (reading == PRESENT) return is_in_range(term, value, column->size);
    return reading == ABSENT && term->what == FIELD && is_in_range(term, stored, column->size);
}

u64 filter_version(const Filter *filter, u64 id) {
    u64 version = 0, slot = slot_of(filter->ring, id);
    for (const Term *term = filter->terms; term < filter->terms + filter->term_count; term++)
        if (term->column->annotation) /* pairs with annotation_write */
            version += LOAD(*annotation_word(filter->ring, term->column->annotation, slot), acquire);
    return version;
}

/* A writer cuts an episode at its newest step, and a dead writer's heir may do so at the step before. */
static bool may_yet_be_cut(const Ring *ring, Row *row) {
    u64 link = LOAD(links_of(row)->next, acquire); /* both pair with stream_link */
    if (link & (LAST | OPEN)) return !(link & LAST);
    return ring->has_next && LOAD(links_of(row_of(ring, link & VALUE_BITS))->next, acquire) & OPEN;
}

bool fails_until_edited(const Filter *filter, Row *row, u64 id) {
    return !(filter->tests_cuts && may_yet_be_cut(filter->ring, row)) && !filter_passes(filter, row, id);
}
