/* Files that are mapped, and larger than memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/uio.h>

/* Unlike a store to the mapping, this reads no page that it replaces whole, and fails where that would be a SIGBUS.
 * False with errno. It uses the parts up. */
bool write_parts(int fd, struct iovec *parts, int count, size_t offset);
/* Starts to read those of these bytes that are not in the page cache, and does not wait. */
void ask_for_bytes(int fd, size_t offset, size_t size);
/* Grows whenever this process has read from a disk. */
unsigned long disk_reads(void);
/* Gives a file its own blocks where it shares them with a copy, since writing there would need new ones. False with
 * errno. */
bool unshare_blocks(int fd, size_t offset, size_t size);

/* What tells a file from an earlier one with its inode's number, and its mount from an earlier one of that device. Each
 * is 0 where the kernel does not say. */
typedef struct {
    unsigned long birth, mount;
} Lineage;
Lineage lineage_of(int fd);
