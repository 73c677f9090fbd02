/* Memory from the kernel, in huge pages where it grants them. Rows are read at random, so with small pages most draws
 * also miss in the page tables. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The start of a file. All zeros means "not mapped". */
typedef struct {
    char *memory;
    size_t size;
    int fd; /* our own, which holds no locks */
} Mapping;

typedef enum { TO_READ, TO_WRITE, TO_TRY /* what is written stays in this process */ } Access;

/* False with errno on failure, which is EINVAL if the file is shorter. */
bool mapping_open(Mapping *mapping, int fd, size_t size, Access access);
/* A fault then reads one page, and none of its neighbours. */
void mapping_expect_random(const Mapping *mapping);
void mapping_close(Mapping *mapping);
/* Asks for huge pages behind a part of a segment that is still empty. Linux 6.1 and later grant this even
 * where shared memory gets none by default. Failing is harmless. */
void ask_for_huge_pages(int fd, size_t offset, size_t size);
/* A descriptor of an empty file in memory that has no path, or -1 with errno set. */
int create_nameless_file(const char *label);
/* Private memory on a cache line's boundary, to be given to free(). */
void *allocate_aligned(size_t size);
