/* What became of each step of a round, by its number. Relaxed, so that it hides no race from ThreadSanitizer. */
#include "test.h"

enum { MOST_STREAMS = 1 << 14 };
enum { OWED = 1, DELIVERED = 2, ONE_HOLDER = 4 };

static _Atomic uint16_t entries[CONSUMERS][MOST_STREAMS * STREAM_ROOM];
static Word streams;

static unsigned add(int consumer, u64 number, int amount) {
    CHECK(number < COUNT_OF(*entries));
    return atomic_fetch_add_explicit(&entries[consumer][number], (uint16_t)amount, memory_order_relaxed);
}

u64 ledger_new_stream(void) { return (1 + atomic_fetch_add_explicit(&streams, 1, memory_order_relaxed)) * STREAM_ROOM; }
void ledger_hold(int consumer, u64 number) { add(consumer, number, ONE_HOLDER); }
void ledger_release(int consumer, u64 number) { add(consumer, number, -ONE_HOLDER); }

void ledger_owe(u64 number) {
    for (int consumer = 0; consumer < CONSUMERS; consumer++) add(consumer, number, OWED);
}

void ledger_deliver(int consumer, u64 number) {
    bool went_to_two_learners = add(consumer, number, DELIVERED) & DELIVERED;
    CHECK(!went_to_two_learners);
}

void ledger_close(int consumers, bool has_back_pressure) {
    for (u64 number = 0, end = ledger_new_stream(); number < end; number++)
        for (int consumer = 0; consumer < CONSUMERS; consumer++) {
            bool was_lost_untaken =
                atomic_exchange_explicit(&entries[consumer][number], 0, memory_order_relaxed) == OWED;
            CHECK(!(has_back_pressure && consumer < consumers && was_lost_untaken));
        }
    STORE(streams, 0, relaxed);
}
