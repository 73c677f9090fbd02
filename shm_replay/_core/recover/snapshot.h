/* Copying a live ring out in blocks, and such blocks into a new ring. docs/guarantees.md has the format. */
#pragma once

#include "ring/handle.h"

/* Rows as they are in shared memory, but with the `first` of each value in the arena an offset into `packed`. */
typedef struct {
    char *rows, *annotations,
        *packed; /* `annotations` has, for each row, each annotation's value and then whether it is there */
    size_t count, packed_size;
    size_t lacked; /* the room in `packed` that the next row needs, if that is why a copy stopped */
} Block;

size_t block_annotation_size(const Ring *ring);

/* Copies the whole rows in the slots of tickets from `ticket` on, as they were when the head was `head`, until the
 * block is full: its sizes say on entry what it can hold. Returns the next ticket. Writes nothing to the ring. */
u64 snapshot_copy(const Ring *ring, u64 ticket, u64 head, Block *block);

/* How the saved ring, which has the same capacity, stood. */
typedef struct {
    u64 head, span;
    u64 fresh; /* above every id that was or will be issued by the ring that was saved */
} Past;

/* Gives a row's open link to this handle, and closes that of the row before, if its writer had not got to that. */
void restore_links(Handle *handle, Row *row, u64 id);
/* For each row that a ring begins with, in the order of their slots from the oldest. */
void count_strays(Control *control, u64 id);

/* For a formatted ring that nobody else has mapped: begin, then the blocks in order, then finish. `chunk_head` is 0
 * unless the arena is in use already. */
void restore_begin(Ring *ring, const Past *past, u64 chunk_head);
/* DAMAGED for what no ring could have held, TOO_LONG for what this one cannot, or DISK_ERROR. The block's rows may have
 * been read straight into their slots. */
Status restore_block(Handle *handle, const Past *past, const Block *block);
void restore_finish(Handle *handle);
