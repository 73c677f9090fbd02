/* Stalls, deaths and interruptions. The linker's --wrap leads the core's fault points here. */
#include "test.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#else
#define __tsan_acquire(place) ((void)(place))
#define __tsan_release(place) ((void)(place))
#endif

enum { STALL_ONE_IN = 128, DIE_ONE_IN = 2048, MOST_WORK = 32 };

static _Thread_local Actor *self;
static char kernel;

void die(Actor *actor) { longjmp(actor->death, 1); }

/* Its time has long been up. */
Effort *small_effort(Actor *actor) {
    u64 work = one_in(actor, 4) ? 0 : random_below(&actor->random, MOST_WORK);
    actor->effort = (Effort){.may_take_long = !one_in(actor, 4), .work = QUICK_WORK - work, .ends_at = 1};
    return &actor->effort;
}

void __wrap_fault_point(const char *name) {
    (void)name;
    if (!self) return;
    if (one_in(self, DIE_ONE_IN)) die(self);
    if (one_in(self, STALL_ONE_IN)) usleep(50);
}

/* The kernel orders a death before a probe that finds it, which ThreadSanitizer cannot see for itself. */
bool __real_is_present(int fd, uint64_t byte);
bool __wrap_is_present(int fd, uint64_t byte) {
    if (__real_is_present(fd, byte)) return true;
    __tsan_acquire(&kernel);
    return false;
}

void *live(void *actor) {
    self = actor;
    if (setjmp(self->death)) {
        __tsan_release(&kernel);
        presence_close(&self->ring.presence);
        happened(DEATHS, 1);
        usleep((useconds_t)random_below(&self->random, 1000)); /* so that others meet what it left */
    }
    self->life(self);
    return NULL;
}
