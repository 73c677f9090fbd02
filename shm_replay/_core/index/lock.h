/* The learners' lock. A semaphore alone would stay taken for ever if its holder were killed, so the lock is
 * a word that names its owner, and the semaphore is what waiters sleep on. */
#pragma once

#include "ring/handle.h"

/* Spins for some microseconds. Then it returns AGAIN or, if `patient`, sleeps for some tens of milliseconds
 * before it returns LOCKED. It takes the lock from a dead owner, and has the whole index rebuilt. */
Status lock_acquire(Handle *handle, bool patient);
void lock_release(Handle *handle);
