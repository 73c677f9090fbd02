#include "index/dirty.h"

void dirty_mark(Ring *ring, u64 first, u64 count) {
    if (!count) return;
    u64 last = first + count - 1;
    for (int level = 0; level < ring->dirty.levels; level++, first /= 64, last /= 64) {
        for (u64 index = first / 64; index <= last / 64; index++) {
            u64 bits = UINT64_MAX;
            if (index == first / 64) bits &= UINT64_MAX << first % 64;
            if (index == last / 64) bits &= UINT64_MAX >> (63 - last % 64);
            Word *word = &ring->dirty.words[level][index];
            /* The lowest level is always written: that is what releases the rows to the exchange in drain. */
            if (level == 0 || (atomic_load(word) & bits) != bits) atomic_fetch_or(word, bits);
        }
        FAULT_POINT("mark");
    }
}

static void drain(Dirty *dirty, int level, u64 index, DirtyVisitor *visit, void *context) {
    if (index >= dirty->count[level] || !atomic_load(&dirty->words[level][index])) return;
    u64 bits = atomic_exchange(&dirty->words[level][index], 0); /* pairs with dirty_mark */
    FAULT_POINT("drain");
    if (level == 0)
        visit(context, index * 64, bits);
    else
        for (; bits; bits &= bits - 1) drain(dirty, level - 1, index * 64 + (u64)__builtin_ctzll(bits), visit, context);
}

void dirty_drain(Ring *ring, DirtyVisitor *visit, void *context) {
    int top = ring->dirty.levels - 1;
    for (u64 index = 0; index < ring->dirty.count[top]; index++) drain(&ring->dirty, top, index, visit, context);
}
