/* Taking up a folder's rows where they lie, after a close, a kill or a power cut. Nobody else writes to them meanwhile.
 *
 * Each pass goes over a stretch of slots, so that the caller can answer signals. A store is only made where something
 * changes, and each may be repeated. docs/disk.md has the format. */
#pragma once

#include "recover/snapshot.h"

typedef struct {
    u64 steps, flawed_rows, flawed_annotations; /* the first are the sound ones */
    u64 oldest, newest;                         /* the ids of sound rows; 0 if there is none */
} Survey;

/* Only reads. Sets `flawed[slot]` for a row that is unsound or, if it verifies, fails its checksum. Otherwise a row
 * must also lie within what `past` says. */
void survey_rows(const Ring *ring, const Past *past, bool verifies, u64 first, u64 end, bool *flawed, Survey *survey);

/* These two are for a ring with a fresh state, between restore_begin and restore_finish. They take a whole lap of
 * tickets before `past->head`, oldest first. */

/* Empties the slots that hold no sound row, and counts the others. If it verifies, it also drops torn annotations, and
 * gives each row its chunks again. */
void keep_rows(Handle *handle, const Past *past, bool verifies, u64 first, u64 end, const bool *flawed);
/* Makes neighbours agree. Returns how many gaps there are in the middle of streams. `oldest` is the survey's. */
u64 mend_links(Handle *handle, u64 oldest, u64 first, u64 end);
