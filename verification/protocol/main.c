/* Usage: protocol [ROUNDS [SEED [SCENARIO]]]. In each round the actors run until enough has happened. */
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

#include "ring/chunks.h"
#include "test.h"

enum { WRITERS = 3, SAMPLERS = 2, TAKERS = 2, REMOVERS = 2, SECONDS_A_ROUND = 60 };

static const Scenario SCENARIOS[] = {
    {"flat", .capacity = 21},
    {"flat, with two levels of dirty bits", .capacity = 530},
    {"flat, compressed", .capacity = 40, .chunks = 96},
    {"episodes", .capacity = 45, .episodic = true},
    {"episodes with next values", .capacity = 45, .episodic = true, .has_next = true},
    {"episodes with next values, compressed", .capacity = 70, .chunks = 128, .episodic = true, .has_next = true},
    {"episodes on disk", .capacity = 45, .episodic = true, .has_next = true, .on_disk = true},
    {"compressed on disk", .capacity = 40, .chunks = 96, .on_disk = true},
    {"taking", .capacity = 21, .has_takers = true},
    {"taking rows", .capacity = 21, .has_takers = true, .back_pressure = FOR_STEPS},
    {"taking steps", .capacity = 45, .episodic = true, .has_next = true, .has_takers = true,
     .back_pressure = FOR_STEPS},
    {"taking episodes", .capacity = 90, .episodic = true, .has_next = true, .has_takers = true,
     .back_pressure = FOR_EPISODES},
    {"giving episodes back", .capacity = 90, .episodic = true, .has_takers = true, .gives_back = true,
     .back_pressure = FOR_EPISODES},
    {"waiting for bytes", .capacity = 60, .chunks = 72, .has_takers = true, .back_pressure = FOR_STEPS},
    {"consumers of rows", .capacity = 21, .has_takers = true, .has_consumers = true, .back_pressure = FOR_STEPS},
    {"consumers of episodes", .capacity = 120, .chunks = 360, .episodic = true, .has_next = true, .has_takers = true,
     .has_consumers = true, .back_pressure = FOR_EPISODES},
    {"removing rows", .capacity = 21, .has_removers = true},
    {"removing steps", .capacity = 70, .chunks = 128, .episodic = true, .has_next = true, .has_removers = true},
    {"removing what is to be taken", .capacity = 21, .has_takers = true, .has_removers = true,
     .back_pressure = FOR_STEPS},
    {"removing from episodes that are to be taken", .capacity = 90, .episodic = true, .has_next = true,
     .has_takers = true, .has_removers = true, .back_pressure = FOR_EPISODES},
};

static const u64 ENOUGH[EVENTS] = {[ROWS] = 600,          [DRAWN] = 200,        [SIEVED] = 5,      [RAGGED_ROWS] = 20,
                                   [UPDATES] = 50,        [SUGGESTIONS] = 20,   [NOTES_READ] = 10, [SAVED] = 20,
                                   [ROWS_TAKEN] = 50,     [WAITS_FOR_ROOM] = 5, [PIECES] = 20,     [DEATHS] = 2,
                                   [REMOVALS_MADE] = 100, [FILTERED] = 2};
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

static void play_round(const Scenario *scenario, const Ring *ring, u64 *random) {
    for (int event = 0; event < EVENTS; event++) STORE(events[event], 0, relaxed);
    if (!scenario->episodic) happened(RAGGED_ROWS, ENOUGH[RAGGED_ROWS]);
    if (!scenario->has_takers) happened(ROWS_TAKEN, ENOUGH[ROWS_TAKEN]);
    if (!scenario->back_pressure) happened(WAITS_FOR_ROOM, ENOUGH[WAITS_FOR_ROOM]);
    if (!scenario->has_removers) happened(REMOVALS_MADE, ENOUGH[REMOVALS_MADE]);
    alarm(SECONDS_A_ROUND); /* a hang ends in SIGALRM */

    int first_taker = WRITERS + SAMPLERS + scenario->has_removers * REMOVERS;
    int count = first_taker + scenario->has_takers * TAKERS + scenario->has_consumers;
    Actor actors[count], *last = &actors[count - 1];
    pthread_t threads[count];
    for (int at = 0; at < count; at++) {
        actors[at] = (Actor){.scenario = scenario, .ring = *ring, .random = random_bits(random)};
        actors[at].consumer = scenario->has_consumers && at == count - 2;
        actors[at].life = at < WRITERS              ? be_writer
                          : at < WRITERS + SAMPLERS ? be_sampler
                          : at < first_taker        ? be_remover
                                                    : be_taker;
        CHECK(!pthread_create(&threads[at], NULL, live, &actors[at]));
    }
    for (int at = 0; at < count; at++) CHECK(!pthread_join(threads[at], NULL));
    audit(last);
    if (scenario->has_takers) take_the_rest(last);
    if (scenario->has_consumers) take_the_rest(last - 1);
    ledger_close(MAX(ring->consumer_count, 1), scenario->back_pressure && !scenario->has_removers);
    for (Actor *actor = actors; actor <= last; actor++) {
        taker_close(&actor->taker);
        presence_close(&actor->ring.presence);
    }
}

static u64 total_of(const Ring *ring, int counter) {
    u64 total = 0;
    for (u32 seat = 0; seat < seats_used(ring); seat++) total += LOAD(ring->seats[seat].counts[counter], relaxed);
    return total;
}

static void play(const Scenario *scenario, u64 rounds, u64 *random) {
    Column columns[MOST_COLUMNS] = {
        [NUMBER] = {.size = sizeof(u64)},
        [FRAME] = {.size = sizeof(Frame),
                   .has_next = scenario->has_next,
                   .packed = scenario->chunks,
                   .codec = &FRAME_CODEC},
        [REWARD] = {.size = sizeof(float)},
        [STRING] = {.size = scenario->chunks ? sizeof(Packed) : 0, .item_size = scenario->chunks > 0},
        [TERMINATED] = {.size = 1},
        [TRUNCATED_FLAG] = {.size = 1},
    };
    Column annotations[] = {[NOTE] = {.size = sizeof(Note)}, [NEW_REWARD] = {.size = sizeof(float)}};
    if (scenario->has_removers) columns[REWARD].annotation = &annotations[NEW_REWARD];
    sem_t semaphore;
    Ring ring = {
        .capacity = scenario->capacity,
        .min_size = 1,
        .budget = scenario->chunks * CHUNK_BYTES,
        .consumer_count = scenario->has_consumers * CONSUMERS,
        .episodic = scenario->episodic,
        .back_pressure = scenario->back_pressure,
        .column_count = scenario->episodic ? MOST_COLUMNS : TERMINATED,
        .columns = columns,
        .annotation_count = 1 + scenario->has_removers,
        .mutable_count = scenario->has_removers,
        .annotations = annotations,
        .tree_count = 2,
        .trees = {{.alpha = 1, .stride = 1}, {.alpha = 1, .epsilon = 1, .stride = 1, .keeps_peaks = true}},
        .on_disk = scenario->on_disk,
        .values_fd = memfd_create("values", 0),
        .fd = memfd_create("protocol", 0), /* only locked: the rows are on the heap, where sanitizers know bounds */
        .semaphore = &semaphore,
    };
    CHECK(ring.fd >= 0 && !sem_init(&semaphore, 0, 0));
    ring_lay_out(&ring);
    for (Area *area = ring.areas; area < ring.areas + VALUES_FILE; area++)
        CHECK(!area->size || (area->base = memset(aligned_alloc(128, area->size), 0, area->size)));
    Area *values = &ring.areas[VALUES_FILE];
    CHECK(!ftruncate(ring.values_fd, (off_t)values->size));
    if (values->size) values->base = mmap(NULL, values->size, PROT_READ, MAP_SHARED, ring.values_fd, 0);
    ring_lay_out(&ring);
    ring_format(&ring);

    u64 deaths = 0;
    for (u64 round = 0; round < rounds || !total_of(&ring, TAKEOVERS); round++) {
        CHECK(round < rounds + 1000);
        play_round(scenario, &ring, random);
        deaths += LOAD(events[DEATHS], relaxed);
    }
    printf("%s: %lu rows added, %lu drawn, %lu taken, %lu deaths, %lu takeovers\n", scenario->name,
           total_of(&ring, ADDED), total_of(&ring, SAMPLED), total_of(&ring, TAKEN_STEPS), deaths,
           total_of(&ring, TAKEOVERS));
    fflush(stdout);
    sem_destroy(&semaphore);
    close(ring.fd);
    close(ring.values_fd);
    for (Area *area = ring.areas; area < values; area++) free(area->base);
    if (values->size) munmap(values->base, values->size);
}

int main(int count, char **arguments) {
    u64 rounds = count > 1 ? strtoull(arguments[1], NULL, 10) : 20;
    u64 random = count > 2 ? strtoull(arguments[2], NULL, 10) : 0;
    for (const Scenario *scenario = SCENARIOS; scenario < SCENARIOS + COUNT_OF(SCENARIOS); scenario++)
        if (count < 4 || !strcmp(arguments[3], scenario->name)) play(scenario, rounds, &random);
    if (count < 4 || !strcmp(arguments[3], "crews")) check_crews(random);
    return 0;
}
