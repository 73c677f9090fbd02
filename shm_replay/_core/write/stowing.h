/* A writer's values that go into the arena: measuring a call's, and storing a row's. */
#pragma once

#include "write/write.h"

/* In Stream.expected, a value of any length, in memory of the stream's own. */
typedef struct {
    Span span;
    size_t room;
} Kept;

static inline size_t expected_size_of(const Column *column) { return column->item_size ? sizeof(Kept) : column->size; }

static inline Span span_at(const char *place) {
    Span span;
    memcpy(&span, place, sizeof span);
    return span;
}

/* Otherwise only compressed values go there, and the budget was made to hold any of those. */
static inline bool measures_first(const Ring *ring) {
    return ring->has_varying || (ring->has_packed && (ring->back_pressure || ring->reservoir));
}

/* OK, TOO_LONG or NO_MEMORY. Adds the chunks of the steps, but not of the tails, to `*chunks`. */
Status measure_steps(Writer *writer, const Rows *rows, Gap *gap, u64 *chunks);
/* Points writer->values at the next values that row `at` announced or, if `rows` is null, at what is `expected`. */
void point_at_tail(Writer *writer, const Rows *rows, size_t at, const char *expected);
/* Compresses writer->values, and puts places in their stead. Returns how many bytes go into the arena. */
u64 pack_values(Writer *writer, bool is_tail);
/* Copies those bytes there, from this one on. */
void stow_values(Writer *writer, u64 first);
/* measure_steps has made room for it. */
void keep_value(char *expected, const char *value);
void forget_staged(Writer *writer);
void free_kept(Writer *writer, const Ring *ring);
