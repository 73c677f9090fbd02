/* A crew's tasks use plain memory, so ThreadSanitizer sees it if a round is not ordered with the next. */
#include "test.h"

enum { THREADS = 4, MOST_TASKS = 40, CREWS = 5, ROUNDS_A_CREW = 200 };

typedef struct {
    u64 round, done_in[MOST_TASKS], done_by[THREADS];
} Work;

static void do_task(void *context, size_t index, int thread) {
    Work *work = context;
    CHECK(work->done_in[index] < work->round);
    work->done_in[index] = work->round;
    work->done_by[thread]++;
    if (index % 8 == 0) usleep(1);
}

void check_crews(u64 random) {
    for (int crews = 0; crews < CREWS; crews++) {
        Crew crew = {.size = THREADS};
        Work work = {0};
        u64 left = 0;
        for (work.round = 1; work.round <= ROUNDS_A_CREW; work.round++) {
            u32 count = (u32)random_below(&random, MOST_TASKS + 1);
            crew_run(&crew, do_task, &work, count);
            for (u32 index = 0; index < MOST_TASKS; index++)
                CHECK((work.done_in[index] == work.round) == (index < count));
            left += count;
            if (!random_below(&random, 32)) usleep(2000); /* they fall asleep */
        }
        crew_close(&crew);
        for (int thread = 0; thread < THREADS; thread++) left -= work.done_by[thread];
        CHECK(!left);
    }
}
