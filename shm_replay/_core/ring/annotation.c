#include "ring/annotation.h"

#include "index/lock.h"
#include "ring/checksum.h"
#include "ring/edits.h"

enum { MOST_BYTES_IN_VAIN = 16 << 20, ROWS_AHEAD = 8, LEAST_FETCHED = 256, MOST_FETCHED = 32 << 10 };

static char *copy_of(Word *word, const Column *annotation, u64 version) {
    return (char *)(word + 1) + version % 2 * annotation->size;
}

static Word *checksum_beside(Word *word, const Column *annotation, u64 version) {
    return word + 1 + (2 * annotation->size + 7) / 8 + version % 2;
}

static u64 value_checksum(const Column *annotation, u64 id, u32 version, const char *value) {
    return checksum_of(value, annotation->size, checksum_of(&version, sizeof version, id));
}

bool is_annotation_whole(const Ring *ring, const Column *annotation, u64 id) {
    Word *word = annotation_word(ring, annotation, slot_of(ring, id));
    u64 seen = LOAD(*word, relaxed);
    return seen >> 32 != tag_of(ring, id) ||
           LOAD(*checksum_beside(word, annotation, seen), relaxed) ==
               value_checksum(annotation, id, (u32)seen, copy_of(word, annotation, seen));
}

/* Values lie two copies apart, where the processor cannot see for itself what comes next. */
static inline void copy_and_fetch(char *to, const char *from, size_t size, const char *upcoming) {
    size_t at = 0;
    for (; at + 64 <= size; at += 64) {
        prefetch(upcoming + at);
        memcpy(to + at, from + at, 64);
    }
    memcpy(to + at, from + at, size - at);
}

/* `next_id` is that of the row to be written after this one, or 0. */
static inline void write_value(const Ring *ring, const Column *annotation, u64 id, const char *value, u64 next_id) {
    Word *word = annotation_word(ring, annotation, slot_of(ring, id));
    u32 version = (u32)LOAD(*word, relaxed) + 1;
    FENCE(release); /* pairs with annotation_read_once: who sees these bytes sees that their version is gone */
    if (next_id && annotation->size >= LEAST_FETCHED && annotation->size <= MOST_FETCHED) {
        Word *next = annotation_word(ring, annotation, slot_of(ring, next_id)); /* relaxed: only a hint */
        copy_and_fetch(copy_of(word, annotation, version), value, annotation->size,
                       copy_of(next, annotation, LOAD(*next, relaxed) + 1));
    } else {
        copy_value(copy_of(word, annotation, version), value, annotation->size);
    }
    if (ring->on_disk) /* of the copy, as the caller's may be changing. Relaxed: released below. */
        STORE(*checksum_beside(word, annotation, version),
              value_checksum(annotation, id, version, copy_of(word, annotation, version)), relaxed);
    FAULT_POINT("annotate");
    STORE(*word, tagged(tag_of(ring, id), version), release); /* pairs with annotation_read_once */
}

void annotation_write(const Ring *ring, const Column *annotation, u64 id, const char *value) {
    write_value(ring, annotation, id, value, 0);
}

/* A copy cannot begin until its row is checked and its version known. */
static ALWAYS_INLINE void prefetch_write(const Ring *ring, const char *const *values, u64 id) {
    u64 slot = slot_of(ring, id);
    prefetch_bytes(row_at(ring, slot), ring->priority_offset);
    for (int index = 0; index < ring->annotation_count; index++)
        if (values[index]) prefetch(annotation_word(ring, &ring->annotations[index], slot));
}

static void write_some(Ring *ring, WriteBack *back, Effort *effort) {
    const char *const *values = back->values;
    size_t end = MIN(back->count, back->done + ROWS_A_LOCK), size = 0;
    u32 kinds = 0;
    for (int index = 0; index < ring->annotation_count; index++)
        if (values[index]) kinds |= kind_of(ring, &ring->annotations[index]), size += ring->annotations[index].size;
    edits_begin(ring, kinds, back->ids + back->done, end - back->done);
    for (size_t at = back->done; at < end && !is_spent(effort, 0); at = ++back->done) {
        if (at + ROWS_AHEAD < end) prefetch_write(ring, values, back->ids[at + ROWS_AHEAD]);
        effort->work += 1 + size / BYTES_A_UNIT;
        /* If the row goes after this check, the value keeps its tag, and the next row has no annotation. */
        Row *row = row_of(ring, back->ids[at]);
        if (!holds(row, back->ids[at]) || !is_step(ring, row)) continue;
        for (int index = 0; index < ring->annotation_count; index++) {
            const Column *annotation = &ring->annotations[index];
            if (values[index])
                write_value(ring, annotation, back->ids[at], values[index] + at * annotation->size,
                            at + 1 < end ? back->ids[at + 1] : 0);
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
    Reading reading = OUTRUN;
    for (size_t tries = 0;
         reading == OUTRUN && (tries < 2 || tries * (annotation->size + BYTES_A_UNIT) < MOST_BYTES_IN_VAIN); tries++)
        reading = annotation_read_once(ring, annotation, id, value, annotation->size);
    return reading;
}
