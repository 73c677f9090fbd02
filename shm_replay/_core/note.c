#include "note.h"

#include "lock.h"

static Word *word_of(const Ring *ring, const Column *note, u64 id) {
    return (Word *)(ring->note_records + slot_of(ring, id) * ring->note_size + note->offset);
}

static char *copy_of(Word *word, const Column *note, u64 version) {
    return (char *)(word + 1) + version % 2 * note->size;
}

void note_write(const Ring *ring, const Column *note, u64 id, const char *value) {
    Word *word = word_of(ring, note, id);
    u32 version = (u32)LOAD(*word, relaxed) + 1;
    FENCE(release); /* pairs with note_read: who sees these bytes sees that their version is gone */
    copy_value(copy_of(word, note, version), value, note->size);
    FAULT_POINT("annotate");
    STORE(*word, tagged(tag_of(ring, id), version), release); /* pairs with note_read */
}

Status notes_write(Handle *handle, const u64 *ids, const char *const *values, size_t total, bool patient,
                   u64 *applied) {
    Ring *ring = handle->ring;
    Status status = lock_acquire(handle, patient);
    if (status != OK) return status;
    *applied = 0;
    for (size_t at = 0; at < total; at++) {
        /* If the row goes after this check, the value keeps its tag, and the next row has no annotation. */
        Row *row = row_of(ring, ids[at]);
        if (!holds(row, ids[at]) || !is_step(ring, row)) continue;
        for (int index = 0; index < ring->note_count; index++)
            if (values[index])
                note_write(ring, &ring->notes[index], ids[at], values[index] + at * ring->notes[index].size);
        ++*applied;
    }
    lock_release(handle);
    return OK;
}

bool note_read(const Ring *ring, const Column *note, u64 id, char *value) {
    Word *word = word_of(ring, note, id);
    for (;;) {
        u64 seen = LOAD(*word, acquire); /* pairs with the store in note_write */
        if (seen >> 32 != tag_of(ring, id)) return false;
        if (value) copy_value(value, copy_of(word, note, seen), note->size);
        FENCE(acquire); /* pairs with the fence in note_write */
        if (LOAD(*word, relaxed) == seen) return true;
    }
}
