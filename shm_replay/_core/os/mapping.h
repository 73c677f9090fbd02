/* Memory from the kernel, in huge pages where it grants them. Rows are read at random, so with small pages most draws
 * also miss in the page tables. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The start of a file, shared with all who map it. All zeros means "not mapped". */
typedef struct {
    char *memory;
    size_t size;
    int fd; /* our own, which holds no locks */
} Mapping;

/* False with errno on failure, which is EINVAL if the file is shorter. */
bool mapping_open(Mapping *mapping, int fd, size_t size, bool writable);
void mapping_close(Mapping *mapping);
/* Asks for huge pages behind a part of a segment that is still empty. Linux 6.1 and later grant this even
 * where shared memory gets none by default. Failing is harmless. */
void ask_for_huge_pages(int fd, size_t offset, size_t size);
/* Private memory on a cache line's boundary, to be given to free(). */
void *allocate_aligned(size_t size);
