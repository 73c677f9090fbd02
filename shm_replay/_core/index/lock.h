/* The learners' lock. A semaphore alone would stay taken for ever if its holder were killed, so the lock is
 * a word that names its owner, and the semaphore is what waiters sleep on. */
#pragma once

#include "ring/effort.h"
#include "ring/handle.h"

/* Spins for some microseconds. Then it returns AGAIN or, if the effort may take long, sleeps for some tens of
 * milliseconds before it returns LOCKED. It takes the lock from a dead owner, and has the whole index rebuilt. */
Status lock_acquire(Handle *handle, const Effort *effort);
void lock_release(Handle *handle);
/* Between two pieces of long work: releases it for long enough that a waiter can get it. Returns AGAIN. */
Status lock_pause(Handle *handle, const Effort *effort);
