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

/* Returns whether it left marks under this word, to which the level above must then lead again. */
static bool drain_word(Dirty *dirty, int level, u64 index, Drain *drain) {
    if (index >= dirty->count[level] || !atomic_load(&dirty->words[level][index])) return false;
    if (drain->has_stopped || (index + 1) << 6 * (level + 1) <= drain->next_slot) return true;
    u64 bits = atomic_exchange(&dirty->words[level][index], 0), left = 0; /* pairs with dirty_mark */
    FAULT_POINT("drain");
    if (level == 0) {
        drain->visit(drain->context, index * 64, bits);
        drain->next_slot = (index + 1) * 64;
        drain->has_stopped = is_spent(drain->effort, (u64)__builtin_popcountll(bits));
        return false;
    }
    for (; bits; bits &= bits - 1)
        if (drain_word(dirty, level - 1, index * 64 + (u64)__builtin_ctzll(bits), drain)) left |= bits & -bits;
    if (left) atomic_fetch_or(&dirty->words[level][index], left);
    return left;
}

void dirty_drain(Ring *ring, Drain *drain) {
    int top = ring->dirty.levels - 1;
    for (u64 index = 0; index < ring->dirty.count[top]; index++) drain_word(&ring->dirty, top, index, drain);
}
