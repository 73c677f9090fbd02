#include "os/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

enum { HUGE_PAGE = 2 * 1024 * 1024, CACHE_LINE = 64 };

/* On a boundary of huge pages, which lets the kernel use them. */
static char *map_aligned(int fd, size_t offset, size_t size, Access access) {
    int protection = PROT_READ | (access == TO_READ ? 0 : PROT_WRITE);
    int sharing = access == TO_TRY ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED;
    char *area = mmap(NULL, size + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (area == MAP_FAILED) return NULL;
    size_t before = -(uintptr_t)area % HUGE_PAGE;
    if (mmap(area + before, size, protection, sharing | MAP_FIXED, fd, (off_t)offset) == MAP_FAILED) {
        munmap(area, size + HUGE_PAGE);
        return NULL;
    }
    if (before) munmap(area, before);
    munmap(area + before + size, HUGE_PAGE - before);
    return area + before;
}

bool mapping_open(Mapping *mapping, int fd, size_t size, Access access) {
    struct stat file;
    if (fstat(fd, &file) < 0) return false;
    if ((size_t)file.st_size < size) return errno = EINVAL, false;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    Mapping made = {.size = (size + page - 1) / page * page, .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)};
    if (made.fd < 0) return false;
    made.memory = map_aligned(fd, 0, made.size, access);
    if (made.memory) return *mapping = made, true;
    int error = errno;
    close(made.fd);
    return errno = error, false;
}

void mapping_expect_random(const Mapping *mapping) { madvise(mapping->memory, mapping->size, MADV_RANDOM); }

void mapping_close(Mapping *mapping) {
    if (!mapping->memory) return;
    munmap(mapping->memory, mapping->size);
    close(mapping->fd);
    *mapping = (Mapping){0};
}

void *allocate_aligned(size_t size) {
    void *memory;
    if (posix_memalign(&memory, size >= HUGE_PAGE ? HUGE_PAGE : CACHE_LINE, size)) return NULL;
    if (size >= HUGE_PAGE) madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

void ask_for_huge_pages(int fd, size_t offset, size_t size) {
    size_t start = (offset + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE, end = (offset + size) / HUGE_PAGE * HUGE_PAGE;
    char *mapping = start < end ? map_aligned(fd, start, end - start, TO_WRITE) : NULL;
    if (!mapping) return;
    /* The kernel collapses only where there is a page, and with just one it has next to nothing to copy. */
    for (size_t at = start; at < end; at += HUGE_PAGE)
        if (fallocate(fd, 0, (off_t)(at + HUGE_PAGE - 1), 1) || madvise(mapping + at - start, HUGE_PAGE, MADV_COLLAPSE))
            break;
    munmap(mapping, end - start);
}

int create_nameless_file(const char *label) {
    enum { CLOSE_ON_EXEC = 1 };
    return (int)syscall(SYS_memfd_create, label, CLOSE_ON_EXEC); /* glibc has a function only since 2.27 */
}
