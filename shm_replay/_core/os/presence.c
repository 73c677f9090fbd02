#include "os/presence.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

unsigned fork_count;

static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER; /* guards `all`, and keeps forks out of open and close */
static Presence *all;

static void before_fork(void) { pthread_mutex_lock(&guard); }
static void after_fork_in_parent(void) { pthread_mutex_unlock(&guard); }

static void after_fork_in_child(void) {
    for (; all; all = all->next) {
        close(all->fd);
        all->open = false;
    }
    fork_count++;
    pthread_mutex_unlock(&guard);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

uint32_t own_pid(void) { return (uint32_t)getpid(); }

static int set_lock(int fd, short type, uint64_t start, off_t length) {
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)start, .l_len = length};
    return fcntl(fd, F_OFD_SETLK, &range);
}

static bool open_presence(Presence *presence, int fd) {
    pthread_mutex_lock(&guard);
    if (!presence->open) {
        /* Unlike dup, this makes a new open file description, and it works after the name is gone. */
        char path[40];
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        presence->fd = open(path, O_RDWR | O_CLOEXEC);
        if (presence->fd >= 0) {
            presence->open = true;
            presence->next = all;
            all = presence;
        }
    }
    bool is_open = presence->open;
    pthread_mutex_unlock(&guard);
    return is_open;
}

int presence_hold(Presence *presence, int fd, uint64_t byte) {
    if (!open_presence(presence, fd)) return -1;
    if (set_lock(presence->fd, F_WRLCK, byte, 1) == 0) return 1;
    return errno == EAGAIN || errno == EACCES ? 0 : -1;
}

void presence_drop(Presence *presence, uint64_t byte) {
    if (presence->open) set_lock(presence->fd, F_UNLCK, byte, 1);
}

void presence_close(Presence *presence) {
    pthread_mutex_lock(&guard);
    if (presence->open) {
        Presence **place = &all;
        while (*place != presence) place = &(*place)->next;
        *place = presence->next;
        /* Closing is not enough: a child that was just forked may not have closed its copy yet. */
        set_lock(presence->fd, F_UNLCK, 0, 0);
        close(presence->fd);
        presence->open = false;
    }
    pthread_mutex_unlock(&guard);
}

bool is_present(int fd, uint64_t byte) {
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = (off_t)byte, .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &range) != 0 || range.l_type != F_UNLCK;
}
