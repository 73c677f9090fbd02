/* Who is alive. A process shows that it is by locking a byte of a segment; the kernel unlocks it at death. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MANAGER_BYTE = 0 }; /* handles lock the byte of their number, which is always higher */

/* A descriptor of its own that is never mapped and that a forked child closes, so that no child can keep
 * a dead parent's locks alive. All zeros means "not open". */
typedef struct Presence {
    bool open;
    int fd;
    struct Presence *next;
} Presence;

/* Grows in each forked child, which is how a handle learns that it has crossed a fork. */
extern unsigned fork_count;

uint32_t own_pid(void);

/* Locks `byte` of the file that `fd` names. Returns 1, 0 if another holds it, or -1 with errno set. */
int presence_hold(Presence *presence, int fd, uint64_t byte);
void presence_drop(Presence *presence, uint64_t byte);
void presence_close(Presence *presence);
/* `fd` must hold no locks itself. When in doubt the answer is yes, as nothing is taken from the living. */
bool is_present(int fd, uint64_t byte);
