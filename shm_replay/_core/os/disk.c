#include "os/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>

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
