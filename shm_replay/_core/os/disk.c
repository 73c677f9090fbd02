#include "os/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef FALLOC_FL_UNSHARE_RANGE
#define FALLOC_FL_UNSHARE_RANGE 0x40
#endif

enum { MOST_IN_ONE_REQUEST = 128 << 10 }; /* the kernel drops what is beyond the device's read-ahead */

bool write_parts(int fd, struct iovec *parts, int count, size_t offset) {
    while (count) {
        ssize_t written = pwritev(fd, parts, count, (off_t)offset);
        if (written < 0 && errno == EINTR) continue;
        if (written < 0) return false;
        size_t left = (size_t)written;
        for (offset += left; count && left >= parts->iov_len; count--) left -= parts++->iov_len;
        if (count) parts->iov_base = (char *)parts->iov_base + left, parts->iov_len -= left;
    }
    return true;
}

void ask_for_bytes(int fd, size_t offset, size_t size) {
    for (size_t part; size; offset += part, size -= part) {
        part = size < MOST_IN_ONE_REQUEST ? size : MOST_IN_ONE_REQUEST;
        posix_fadvise(fd, (off_t)offset, (off_t)part, POSIX_FADV_WILLNEED);
    }
}

unsigned long disk_reads(void) {
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return (unsigned long)(usage.ru_majflt + usage.ru_inblock);
}

bool unshare_blocks(int fd, size_t offset, size_t size) {
    return !fallocate(fd, FALLOC_FL_UNSHARE_RANGE, (off_t)offset, (off_t)size) || errno == EOPNOTSUPP;
}

/* By number, as not every C library has statx. Before Linux 6.8 the mount's id is one that can be used again. */
Lineage lineage_of(int fd) {
    enum { BIRTH = 0x800, MOUNT = 0x1000, UNIQUE_MOUNT = 0x4000 };
    enum { MASK_AT, BIRTH_SECONDS_AT = 10, BIRTH_NANOSECONDS_AT, MOUNT_AT = 18, WORDS = 32 };
    uint64_t words[WORDS] = {0};
    syscall(SYS_statx, fd, "", AT_EMPTY_PATH, BIRTH | MOUNT | UNIQUE_MOUNT, words);
    uint64_t birth = words[BIRTH_SECONDS_AT] * 1000000000 + (uint32_t)words[BIRTH_NANOSECONDS_AT];
    return (Lineage){words[MASK_AT] & BIRTH ? birth : 0, words[MASK_AT] & (MOUNT | UNIQUE_MOUNT) ? words[MOUNT_AT] : 0};
}
