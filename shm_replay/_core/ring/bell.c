#include "ring/bell.h"

#include "os/sleeping.h"

/* Nobody takes back what it wants, since it may be killed. This bounds the counting that it leaves behind. */
enum { MOST_AWAITED = 65536 };

static void want(Bell *bell, u64 count) {
    u64 seen = atomic_load(&bell->wake_at);
    while ((!seen || seen > count) && !SWAP_IF(bell->wake_at, seen, count)) continue;
}

/* The rings are read first: whoever wipes out what we want from here on changes them afterwards. */
Heard bell_listen(Bell *bell) {
    Heard heard = {atomic_load(&bell->rings), 0};
    heard.count = atomic_load(&bell->count);
    want(bell, heard.count + MOST_AWAITED);
    return heard;
}

bool bell_sleep(Bell *bell, Heard heard, u64 amount, long microseconds) {
    u64 enough = heard.count + MIN(MAX(amount, 1), (u64)MOST_AWAITED);
    want(bell, enough);
    if (atomic_load(&bell->count) >= enough) return true;
    sleep_while_equal(&bell->rings, heard.rings, microseconds);
    return atomic_load(&bell->rings) != heard.rings;
}

void bell_wake_all(Bell *bell) {
    if (!atomic_exchange(&bell->wake_at, 0)) return; /* somebody else is at it */
    FAULT_POINT("ring");
    atomic_fetch_add(&bell->rings, 1);
    wake_sleepers(&bell->rings);
}
