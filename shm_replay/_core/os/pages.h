/* Huge pages. Rows are read at random, so with small pages most draws also miss in the page tables. */
#pragma once

#include <stddef.h>

enum { HUGE_PAGE = 2 * 1024 * 1024 };

/* A shared mapping on a boundary of huge pages, which lets the kernel use them. Null with errno on failure. */
char *map_aligned(int fd, size_t offset, size_t size, int protection);
/* Asks for huge pages behind a part of a segment that is still empty. Linux 6.1 and later grant this even
 * where shared memory gets none by default. Failing is harmless. */
void ask_for_huge_pages(int fd, size_t offset, size_t size);
