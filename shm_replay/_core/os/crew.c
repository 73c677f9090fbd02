#include "os/crew.h"

#include <signal.h>

#include "os/sleeping.h"

/* Every access is sequentially consistent, but for the looks of a spin. */

#define DISMISSED UINT32_MAX /* in the place of Crew.unclaimed */
/* A batch comes in several rounds, microseconds apart, and waking takes longer than that. */
enum { SPINS = 2048, SPINS_A_YIELD = 128, LONG_SLEEP = 1000 * 1000 * 1000 };

static void spin(int *spins) { ++*spins % SPINS_A_YIELD ? relax() : yield_the_core(); }

/* The swap pairs with the store in crew_run. The task cannot change until each that was claimed is finished. */
static bool do_one(Crew *crew, int thread) {
    uint32_t left = atomic_load_explicit(&crew->unclaimed, memory_order_relaxed);
    do
        if (!left || left == DISMISSED) return false;
    while (!atomic_compare_exchange_weak(&crew->unclaimed, &left, left - 1));
    crew->task(crew->context, crew->count - left, thread);
    atomic_fetch_sub(&crew->unfinished, 1); /* pairs with the load in crew_run */
    return true;
}

static void *serve(void *argument) {
    Crew *crew = argument;
    int thread = (int)atomic_fetch_add(&crew->numbered, 1) + 1;
    for (int spins = 0; atomic_load(&crew->unclaimed) != DISMISSED; spin(&spins)) {
        while (do_one(crew, thread)) spins = 0;
        if (spins < SPINS) continue;
        atomic_fetch_add(&crew->sleepers, 1); /* pairs with crew_run: it sees us, or we see its tasks */
        sleep_while_equal(&crew->unclaimed, 0, LONG_SLEEP);
        atomic_fetch_sub(&crew->sleepers, 1);
        spins = 0;
    }
    return NULL;
}

/* They take no signals, which are for the threads that can act on them. */
static void start(Crew *crew) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (crew->started + 1 < crew->size && !pthread_create(&crew->threads[crew->started], NULL, serve, crew))
        pthread_setname_np(crew->threads[crew->started++], "shm_replay");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    crew->size = crew->started + 1;
}

void crew_run(Crew *crew, Task *task, void *context, uint32_t count) {
    if (crew->started + 1 < crew->size) start(crew);
    crew->task = task, crew->context = context, crew->count = count;
    atomic_store(&crew->unfinished, count);
    atomic_store(&crew->unclaimed, count);
    if (atomic_load(&crew->sleepers)) wake_sleepers(&crew->unclaimed);
    while (do_one(crew, 0)) continue;
    for (int spins = 0; atomic_load(&crew->unfinished);) spin(&spins);
}

void crew_close(Crew *crew) {
    if (!crew->started) return;
    atomic_store(&crew->unclaimed, DISMISSED);
    wake_sleepers(&crew->unclaimed);
    while (crew->started) pthread_join(crew->threads[--crew->started], NULL);
}
