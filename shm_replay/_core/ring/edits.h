/* A log of the slots whose rows were lately rewritten or removed, for readers that remember what they found in rows.
 *
 * An editor holds the index lock. It logs its slots, edits them, and then says that it is done. A reader takes no lock,
 * and hears of each entry again and again until it is done, so an editor's death hides nothing. The log is short: a
 * reader that falls behind has to forget all that it knew. */
#pragma once

#include "ring/ring.h"

/* A set of kinds has a bit for removals, and one for each annotation, which several may have to share. */
enum { REMOVALS = 1 };
static inline u32 kind_of(const Ring *ring, const Column *annotation) {
    return annotation ? 2u << (annotation - ring->annotations) % (EDIT_KINDS - 1) : 0;
}

/* Null `ids` stand for every row. */
void edits_begin(Ring *ring, u32 kinds, const u64 *ids, size_t count);
/* Also wakes the learners, for whom a row may now do. */
void edits_end(Ring *ring);
/* Needs no lock, which nobody may ever want again. */
void edits_end_for_the_dead(Ring *ring);

/* Roughly how many slots edits_since would name. Relaxed: it is only an estimate. */
u64 edits_unheard(const Ring *ring, u64 heard, u32 kinds);
/* Names every slot that may have had an edit of these kinds since `*heard` was set, which starts as 0. False if it
 * cannot tell which, as it never can for a null `visit`. */
bool edits_since(const Ring *ring, u64 *heard, u32 kinds, void visit(void *context, u64 slot), void *context);
