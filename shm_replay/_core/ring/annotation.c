#include "ring/annotation.h"

#include "index/lock.h"

static Word *word_of(const Ring *ring, const Column *annotation, u64 id) {
    return (Word *)(ring->annotation_records + slot_of(ring, id) * ring->annotation_size + annotation->offset);
}

static char *copy_of(Word *word, const Column *annotation, u64 version) {
    return (char *)(word + 1) + version % 2 * annotation->size;
}

void annotation_write(const Ring *ring, const Column *annotation, u64 id, const char *value) {
    Word *word = word_of(ring, annotation, id);
    u32 version = (u32)LOAD(*word, relaxed) + 1;
    FENCE(release); /* pairs with annotation_read: who sees these bytes sees that their version is gone */
    copy_value(copy_of(word, annotation, version), value, annotation->size);
    FAULT_POINT("annotate");
    STORE(*word, tagged(tag_of(ring, id), version), release); /* pairs with annotation_read */
}

Status annotations_write(Handle *handle, const u64 *ids, const char *const *values, size_t total, bool patient,
                         u64 *applied) {
    Ring *ring = handle->ring;
    Status status = lock_acquire(handle, patient);
    if (status != OK) return status;
    *applied = 0;
    for (size_t at = 0; at < total; at++) {
        /* If the row goes after this check, the value keeps its tag, and the next row has no annotation. */
        Row *row = row_of(ring, ids[at]);
        if (!holds(row, ids[at]) || !is_step(ring, row)) continue;
        for (int index = 0; index < ring->annotation_count; index++)
            if (values[index])
                annotation_write(ring, &ring->annotations[index], ids[at],
                                 values[index] + at * ring->annotations[index].size);
        ++*applied;
    }
    lock_release(handle);
    return OK;
}

bool annotation_read(const Ring *ring, const Column *annotation, u64 id, char *value) {
    Word *word = word_of(ring, annotation, id);
    for (;;) {
        u64 seen = LOAD(*word, acquire); /* pairs with the store in annotation_write */
        if (seen >> 32 != tag_of(ring, id)) return false;
        if (value) copy_value(value, copy_of(word, annotation, seen), annotation->size);
        FENCE(acquire); /* pairs with the fence in annotation_write */
        if (LOAD(*word, relaxed) == seen) return true;
    }
}
