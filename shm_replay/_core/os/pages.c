#include "os/pages.h"

#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

char *map_aligned(int fd, size_t offset, size_t size, int protection) {
    char *area = mmap(NULL, size + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (area == MAP_FAILED) return NULL;
    size_t before = -(uintptr_t)area % HUGE_PAGE;
    if (mmap(area + before, size, protection, MAP_SHARED | MAP_FIXED, fd, (off_t)offset) == MAP_FAILED) {
        munmap(area, size + HUGE_PAGE);
        return NULL;
    }
    if (before) munmap(area, before);
    munmap(area + before + size, HUGE_PAGE - before);
    return area + before;
}

void ask_for_huge_pages(int fd, size_t offset, size_t size) {
    size_t start = (offset + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE, end = (offset + size) / HUGE_PAGE * HUGE_PAGE;
    char *mapping = start < end ? map_aligned(fd, start, end - start, PROT_READ | PROT_WRITE) : NULL;
    if (!mapping) return;
    /* The kernel collapses only where there is a page, and with just one it has next to nothing to copy. */
    for (size_t at = start; at < end; at += HUGE_PAGE)
        if (fallocate(fd, 0, (off_t)(at + HUGE_PAGE - 1), 1) || madvise(mapping + at - start, HUGE_PAGE, MADV_COLLAPSE))
            break;
    munmap(mapping, end - start);
}
