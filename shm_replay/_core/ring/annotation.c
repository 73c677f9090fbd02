#include "ring/annotation.h"

#include "index/lock.h"
#include "ring/edits.h"

enum { MOST_BYTES_IN_VAIN = 16 << 20 };

static char *copy_of(Word *word, const Column *annotation, u64 version) {
    return (char *)(word + 1) + version % 2 * annotation->size;
}

void annotation_write(const Ring *ring, const Column *annotation, u64 id, const char *value) {
    Word *word = annotation_word(ring, annotation, slot_of(ring, id));
    u32 version = (u32)LOAD(*word, relaxed) + 1;
    FENCE(release); /* pairs with annotation_read: who sees these bytes sees that their version is gone */
    copy_value(copy_of(word, annotation, version), value, annotation->size);
    FAULT_POINT("annotate");
    STORE(*word, tagged(tag_of(ring, id), version), release); /* pairs with annotation_read */
}

static void write_some(Ring *ring, WriteBack *back, Effort *effort) {
    const char *const *values = back->values;
    size_t end = MIN(back->count, back->done + ROWS_A_LOCK), size = 0;
    u32 kinds = 0;
    for (int index = 0; index < ring->annotation_count; index++)
        if (values[index]) kinds |= kind_of(ring, &ring->annotations[index]), size += ring->annotations[index].size;
    edits_begin(ring, kinds, back->ids + back->done, end - back->done);
    for (size_t at = back->done; at < end && !is_spent(effort, 0); at = ++back->done) {
        effort->work += 1 + size / BYTES_A_UNIT;
        /* If the row goes after this check, the value keeps its tag, and the next row has no annotation. */
        Row *row = row_of(ring, back->ids[at]);
        if (!holds(row, back->ids[at]) || !is_step(ring, row)) continue;
        for (int index = 0; index < ring->annotation_count; index++) {
            const Column *annotation = &ring->annotations[index];
            if (values[index]) annotation_write(ring, annotation, back->ids[at], values[index] + at * annotation->size);
        }
        back->applied++;
    }
    edits_end(ring);
}

Status annotations_write(Handle *handle, WriteBack *back, Effort *effort) {
    Status status = lock_acquire(handle, effort);
    if (status != OK) return status;
    while (back->done < back->count) {
        if (is_spent(effort, 0)) return lock_pause(handle, effort);
        write_some(handle->ring, back, effort);
    }
    lock_release(handle);
    return OK;
}

Reading annotation_read(const Ring *ring, const Column *annotation, u64 id, char *value) {
    Word *word = annotation_word(ring, annotation, slot_of(ring, id));
    for (size_t tries = 0; tries < 2 || tries * (annotation->size + BYTES_A_UNIT) < MOST_BYTES_IN_VAIN; tries++) {
        u64 seen = LOAD(*word, acquire); /* pairs with the store in annotation_write */
        if (seen >> 32 != tag_of(ring, id)) return ABSENT;
        if (!value) return PRESENT;
        copy_value(value, copy_of(word, annotation, seen), annotation->size);
        FENCE(acquire); /* pairs with the fence in annotation_write */
        if (LOAD(*word, relaxed) == seen) return PRESENT;
    }
    return OUTRUN;
}
