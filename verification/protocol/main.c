/* Usage: protocol [ROUNDS [SEED]]. Each round lets the actors run until enough has happened, and then audits. */
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ring/random.h"
#include "test.h"

enum { WRITERS = 3, LEARNERS = 2, SECONDS_A_ROUND = 60 };

typedef struct {
    const char *name;
    u64 capacity, chunks;
    bool episodic, has_next;
} Scenario;

static const Scenario SCENARIOS[] = {
    {"flat", .capacity = 21},
    {"flat, with two levels of dirty bits", .capacity = 530},
    {"flat, compressed", .capacity = 40, .chunks = 64},
    {"episodes", .capacity = 45, .episodic = true},
    {"episodes with next values", .capacity = 45, .episodic = true, .has_next = true},
    {"episodes with next values, compressed", .capacity = 70, .chunks = 128, .episodic = true, .has_next = true},
};

static const u64 ENOUGH[EVENTS] = {[ROWS] = 600,      [DRAWN] = 200, [UPDATES] = 50, [SUGGESTIONS] = 20,
                                   [NOTES_READ] = 10, [SAVED] = 20,  [DEATHS] = 2};
static Word events[EVENTS]; /* relaxed, so that counting hides no race from ThreadSanitizer */

void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: check failed: %s\n", file, line, condition);
    _exit(1);
}

void happened(Event event, u64 times) { atomic_fetch_add_explicit(&events[event], times, memory_order_relaxed); }

bool is_over(void) {
    for (int event = 0; event < EVENTS; event++)
        if (LOAD(events[event], relaxed) < ENOUGH[event]) return false;
    return true;
}

static void *write_rows(void *actor) { return live(actor, be_writer), NULL; }
static void *learn(void *actor) { return live(actor, be_learner), NULL; }

static void play_round(const Ring *ring, u64 *random) {
    Actor actors[WRITERS + LEARNERS];
    pthread_t threads[WRITERS + LEARNERS];
    for (int event = 0; event < EVENTS; event++) STORE(events[event], 0, relaxed);
    alarm(SECONDS_A_ROUND); /* a hang ends in SIGALRM */
    for (int at = 0; at < WRITERS + LEARNERS; at++) {
        actors[at] = (Actor){.ring = *ring, .random = random_bits(random)};
        CHECK(!pthread_create(&threads[at], NULL, at < WRITERS ? write_rows : learn, &actors[at]));
    }
    for (int at = 0; at < WRITERS + LEARNERS; at++) CHECK(!pthread_join(threads[at], NULL));
    for (int at = 0; at < WRITERS + LEARNERS; at++) presence_close(&actors[at].ring.presence);
    Ring view = *ring;
    audit(&view);
    presence_close(&view.presence);
}

static u64 total_of(const Ring *ring, int counter) {
    u64 total = 0;
    for (u32 seat = 0; seat < seats_used(ring); seat++) total += LOAD(ring->seats[seat].counts[counter], relaxed);
    return total;
}

static void play(const Scenario *scenario, u64 rounds, u64 *random) {
    Column columns[MOST_COLUMNS] = {
        [NUMBER] = {.size = sizeof(u64)},
        [FRAME] = {.size = sizeof(Frame), .has_next = scenario->has_next, .packed = scenario->chunks},
        [REWARD] = {.size = sizeof(float)},
        [TERMINATED] = {.size = 1},
        [TRUNCATED_FLAG] = {.size = 1},
    };
    Column annotation = {.size = sizeof(Note)};
    sem_t semaphore;
    Ring ring = {
        .capacity = scenario->capacity,
        .min_size = 1,
        .chunk_count = scenario->chunks,
        .episodic = scenario->episodic,
        .column_count = scenario->episodic ? MOST_COLUMNS : TERMINATED,
        .columns = columns,
        .annotation_count = 1,
        .annotations = &annotation,
        .tree_count = 2,
        .trees = {{.alpha = 1, .stride = 1}, {.alpha = 1, .epsilon = 1, .stride = 1, .keeps_peaks = true}},
        .compress = pack,
        .decompress = unpack_frame,
        .fd = memfd_create("protocol", 0), /* only locked: the rows are on the heap, where sanitizers know bounds */
        .semaphore = &semaphore,
    };
    ring_lay_out(&ring, NULL);
    char *memory = aligned_alloc(128, ring.size);
    CHECK(memory && ring.fd >= 0 && !sem_init(&semaphore, 0, 0));
    ring_lay_out(&ring, memset(memory, 0, ring.size));
    ring_format(&ring);

    u64 deaths = 0;
    for (u64 round = 0; round < rounds || !total_of(&ring, TAKEOVERS); round++) {
        CHECK(round < rounds + 1000);
        play_round(&ring, random);
        deaths += LOAD(events[DEATHS], relaxed);
    }
    printf("%s: %lu rows added, %lu drawn, %lu deaths, %lu takeovers\n", scenario->name, total_of(&ring, ADDED),
           total_of(&ring, SAMPLED), deaths, total_of(&ring, TAKEOVERS));
    fflush(stdout);
    sem_destroy(&semaphore);
    close(ring.fd);
    free(memory);
}

int main(int count, char **arguments) {
    u64 rounds = count > 1 ? strtoull(arguments[1], NULL, 10) : 20;
    u64 random = count > 2 ? strtoull(arguments[2], NULL, 10) : 0;
    for (size_t at = 0; at < sizeof SCENARIOS / sizeof *SCENARIOS; at++) play(&SCENARIOS[at], rounds, &random);
    return 0;
}
