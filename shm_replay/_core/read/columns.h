/* Copying one column of many rows. The size is looked at once, so that each copy is a few moves. */
#pragma once

#include "ring/row.h"

/* Pointers to rows, which lie `spacing` bytes apart. */
typedef struct {
    const void *first;
    size_t spacing, count;
} RowList;

/* Values of more than `part` bytes go in parts, of which the last overlaps the one before. */
static ALWAYS_INLINE void copy_in_parts(char *to, size_t pitch, RowList rows, size_t offset, size_t size, size_t part) {
    for (size_t at = 0; at < rows.count; at++, to += pitch) {
        const char *from = *(const char *const *)((const char *)rows.first + at * rows.spacing) + offset;
        for (size_t done = 0; done + part < size; done += part) {
            memcpy(to + done, from + done, part);
            __asm__("" : "+r"(done)); /* or the compiler makes a call of this loop */
        }
        memcpy(to + size - part, from + size - part, part);
    }
}

/* The values go `pitch` apart. */
static inline void copy_column(char *to, size_t pitch, RowList rows, size_t offset, size_t size) {
    switch (size) {
    case 0: break;
    case 1: copy_in_parts(to, pitch, rows, offset, 1, 1); break;
    case 2 ... 3: copy_in_parts(to, pitch, rows, offset, size, 2); break;
    case 4: copy_in_parts(to, pitch, rows, offset, 4, 4); break;
    case 5 ... 7: copy_in_parts(to, pitch, rows, offset, size, 4); break;
    case 8: copy_in_parts(to, pitch, rows, offset, 8, 8); break;
    case 9 ... 15: copy_in_parts(to, pitch, rows, offset, size, 8); break;
    case 16: copy_in_parts(to, pitch, rows, offset, 16, 16); break;
    case 17 ... 31: copy_in_parts(to, pitch, rows, offset, size, 16); break;
    case 32: copy_in_parts(to, pitch, rows, offset, 32, 32); break;
    case 64: copy_in_parts(to, pitch, rows, offset, 64, 64); break;
    case 33 ... 63:
    case 65 ... 128: copy_in_parts(to, pitch, rows, offset, size, 32); break;
    default: copy_in_parts(to, pitch, rows, offset, size, size);
    }
}
