#include "read/filter.h"

#include "ring/edits.h"

enum { PICKS_AHEAD = 48 };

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
    Reading reading = column->size == 4 ? annotation_read_once(ring, column->annotation, id, value, 4) : OUTRUN;
    if (reading == OUTRUN) reading = annotation_read(ring, column->annotation, id, value);
    if (reading == PRESENT) return is_in_range(term, value, column->size);
    return reading == ABSENT && term->what == FIELD && is_in_range(term, stored, column->size);
}

u64 filter_version(const Filter *filter, u64 id) {
    u64 version = 0, slot = slot_of(filter->ring, id);
    for (const Term *term = filter->terms; term < filter->terms + filter->term_count; term++)
        if (term->column->annotation) /* pairs with write_value */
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

/* Nothing here is verified. A row that is misread is being evicted or rewritten, and may rightly be rejected. */
static ALWAYS_INLINE bool may_pass(const Ring *ring, const Term *term, What what, size_t size, u64 slot) {
    const Column *column = term->column;
    Row *row = row_at(ring, slot);
    if (!column->annotation) return is_in_range(term, (const char *)row + column->offset, size);
    Word *word = annotation_word(ring, column->annotation, slot);
    u64 seen = LOAD(*word, acquire); /* pairs with write_value */
    const char *written = (const char *)(word + 1) + seen % 2 * size;
    if (what == ANNOTATION) return !!seen & is_in_range(term, written, size);
    char is_present = seen >> 32 == tag_of(ring, LOAD(row->stamp, relaxed));
    if (what == HAS_ANNOTATION) return is_in_range(term, &is_present, 1);
    return is_in_range(term, is_present ? written : (const char *)row + column->offset, size);
}

static ALWAYS_INLINE void prefetch_term(const Ring *ring, const Term *term, What what, u64 slot) {
    const Column *column = term->column;
    if (column->annotation) prefetch(annotation_word(ring, column->annotation, slot));
    if (column->annotation && what != ANNOTATION) prefetch(row_at(ring, slot));
    if (what == FIELD) prefetch((const char *)row_at(ring, slot) + column->offset);
}

static ALWAYS_INLINE size_t thin_out_by(const Ring *ring, const Term term, size_t size, Pick *picks, size_t count) {
    size_t kept = 0;
    u64 last = ring->capacity - 1;
    for (size_t at = 0; at < MIN(count, (size_t)PICKS_AHEAD); at++)
        prefetch_term(ring, &term, term.what, MIN(picks[at].slot, last));
    for (size_t at = 0; at < count; at++) {
        if (at + PICKS_AHEAD < count) prefetch_term(ring, &term, term.what, MIN(picks[at + PICKS_AHEAD].slot, last));
        Pick pick = picks[kept] = picks[at];
        kept += may_pass(ring, &term, term.what, size, MIN(pick.slot, last));
    }
    return kept;
}

size_t filter_thin_out(const Filter *filter, Pick *picks, size_t count) {
    for (const Term *term = filter->terms; term < filter->terms + filter->term_count; term++) {
        size_t size = term->what == HAS_ANNOTATION ? 1 : term->column->size;
        if (term->what == TRUNCATED) continue;
        count = size == 4 ? thin_out_by(filter->ring, *term, 4, picks, count)
                          : thin_out_by(filter->ring, *term, size, picks, count);
    }
    return count;
}

Drawn filter_first_look(const Filter *filter, size_t count) {
    const Ring *ring = filter->ring;
    const Column *column = filter->terms->column;
    if (!column->annotation) return (Drawn){ring->rows + column->offset, ring->row_size, 1, count};
    return (Drawn){(const char *)annotation_word(ring, column->annotation, 0), ring->annotation_size, 1, count};
}
