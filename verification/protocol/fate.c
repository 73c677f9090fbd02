/* Stalls and deaths, at the core's fault points. The linker's --wrap leads the core's calls here. */
#include <unistd.h>

#include "ring/random.h"
#include "test.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#else
#define __tsan_acquire(place) ((void)(place))
#define __tsan_release(place) ((void)(place))
#endif

enum { STALL_ONE_IN = 128, DIE_ONE_IN = 2048 };

static _Thread_local Actor *self;
static char kernel;

void __wrap_fault_point(const char *name) {
    (void)name;
    if (!self) return;
    if (!random_below(&self->random, DIE_ONE_IN)) longjmp(self->death, 1);
    if (!random_below(&self->random, STALL_ONE_IN)) usleep(50);
}

/* The kernel orders a death before a probe that finds it, which ThreadSanitizer cannot see for itself. */
bool __real_is_present(int fd, uint64_t byte);
bool __wrap_is_present(int fd, uint64_t byte) {
    if (__real_is_present(fd, byte)) return true;
    __tsan_acquire(&kernel);
    return false;
}

void live(Actor *actor, void (*life)(Actor *)) {
    self = actor;
    if (setjmp(actor->death)) {
        __tsan_release(&kernel);
        presence_close(&actor->ring.presence);
        happened(DEATHS, 1);
        usleep((useconds_t)random_below(&actor->random, 1000)); /* so that others meet what it left */
    }
    life(actor);
}
