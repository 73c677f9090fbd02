/* Storing rows. Nothing here waits for another process. */
#pragma once

#include "write/budget.h"
#include "write/room.h"

/* What a caller gives in the place of a value of any length. */
typedef struct {
    const char *data;
    u64 length; /* in bytes */
} Span;

/* Private to its writer. */
typedef struct {
    u64 newest;     /* the id of the stream's newest row, or 0 */
    u64 episode;    /* the id of the open episode's first step, or 0 if none is open */
    u64 steps;      /* in the open episode */
    char *expected; /* the newest step's next_* values, end to end; see Kept in stowing.h */
} Stream;

typedef struct {
    Handle handle;
    u32 label, first_stream, stream_count; /* the first two only feed batch.info */
    bool cuts_at_gaps;
    Stream *streams;
    size_t expected_size;
    const char **values;               /* one row's, per column; null stores zeros */
    Span *spans;                       /* per column: the row's bytes for the arena, ... */
    Packed *places;                    /* ... and where they go */
    char *packed;                      /* one row's compressed values */
    char *zeros;                       /* in a folder: what a tail has for the values that lie apart */
    int disk_error;                    /* an errno, if that is why this call could not store a row */
    u64 ticket, tickets_end, unmarked; /* tickets in hand, and the first one used but not yet marked dirty */
    u64 rows_left;                     /* how many tickets this call is sure to need */
    u64 endings, ended_steps;          /* of the episodes that this call has ended */
    struct {
        char *bytes;
        size_t size, room, used;
    } staged; /* the call's compressed values, each after its length, if they had to be measured beforehand */
    Room room;
    Lease lease;
} Writer;

/* Row r belongs to stream r % stream_count. */
typedef struct {
    size_t count;
    const char *const *values;      /* per column */
    const char *const *next_values; /* per column that has them */
    const float *const *priorities; /* per tree; null for the default */
    const bool *active;             /* null for all */
} Rows;

/* Why a call was refused. For TOO_LONG, `row` is the row's bytes; for NEVER_FITS, the call's, if those are why. */
typedef struct {
    size_t row;
    int column;
} Gap;

Status writer_open(Writer *writer, Ring *ring, u32 stream_count, bool cuts_at_gaps);
/* What writer_add would refuse these rows for, as far as that does not depend on others. Stores nothing. */
Status writer_check(Writer *writer, const Rows *rows, Gap *gap);
/* Fills in `ids`, with -1 for rows that are inactive or lose a reservoir's lottery.
 * On GAP nothing was stored, and `gap` says where it is; nor
 * was anything on any other status but NO_SLOT and DISK_ERROR, for which see errno. */
Status writer_add(Writer *writer, const Rows *rows, int64_t *ids, Gap *gap, Effort *effort);
/* Cuts the open episodes of the chosen streams, or of all if `chosen` is null. */
Status writer_cut(Writer *writer, const bool *chosen, Gap *gap, Effort *effort);
/* Cuts and ends every stream, and gives up the seat. */
void writer_close(Writer *writer);
/* Frees private memory only. */
void writer_free(Writer *writer);
/* All that a forked child may do with its parent's writer. It leaves what another thread may have been resizing. */
void writer_free_inherited(Writer *writer);
