/* Asking the kernel for all of a group's pages in a folder's file of values before any is copied. The disk then has
 * them all to work on, where a copy would wait for them one by one. It is only a hint. */
#pragma once

#include "read/gather.h"

/* Asking for what is in the page cache costs a good part of copying it, so that stops while nothing is read from a
 * disk. All zeros at first. */
typedef struct {
    unsigned long reads;
    int quiet_groups;
} Asker;

void ask_for_windows(Asker *asker, const Plan *plan, const Place *places, size_t count);
/* For who goes through the rows in order: asks for the values of those under these tickets, up to about so many bytes.
 */
void ask_for_rows(const Ring *ring, u64 first, u64 end, size_t most_bytes);
