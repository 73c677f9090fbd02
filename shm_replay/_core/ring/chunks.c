#include "ring/chunks.h"

#include "ring/slot.h"

static u64 chunks_in(Packed place) { return (place.length + CHUNK_PAYLOAD - 1) / CHUNK_PAYLOAD; }

static Chunk *following(const Ring *ring, Chunk *chunk) {
    return chunk + 1 == ring->chunks + ring->chunk_count ? ring->chunks : chunk + 1;
}

static void evict(Handle *handle, u64 id) {
    u64 slot = slot_of(handle->ring, id);
    /* Sequentially consistent, with chunks_intact: we see the row, or its writer sees that we took the chunk. */
    if (!is_id(id) || last_id_in(atomic_load(&row_at(handle->ring, slot)->stamp)) != id) return;
    if (!slot_vacate(handle, slot, id)) record_wrap(handle->ring, id); /* it was removed, or went just now */
}

bool chunks_write(Handle *handle, u64 id, const char *bytes, Packed *place) {
    Ring *ring = handle->ring;
    u64 ticket = place->first =
        atomic_fetch_add_explicit(&ring->control->chunk_head, chunks_in(*place), memory_order_relaxed);
    Chunk *chunk = &ring->chunks[ticket % ring->chunk_count];
    for (u64 done = 0; done < place->length; done += CHUNK_PAYLOAD, ticket++, chunk = following(ring, chunk)) {
        u64 stamp = LOAD(chunk->stamp, acquire), loser = LOAD(chunk->row, relaxed); /* pairs with the store below */
        FENCE(acquire); /* with the second look: `loser` is that stamp's row, and not a later one's */
        if (LOAD(chunk->stamp, relaxed) != stamp || !may_replace(ring, stamp, ticket)) return false;
        evict(handle, loser); /* first, so that our death cannot leave a row without its chunk */
        if (!SWAP_IF(chunk->stamp, stamp, BUSY | handle->number)) return false;
        FENCE(release);       /* pairs with the fence in chunks_copy */
        evict(handle, loser); /* again, in case it was published just now */
        FAULT_POINT("chunk");
        STORE(chunk->row, id, relaxed);
        memcpy(chunk->payload, bytes + done, MIN(place->length - done, (u64)CHUNK_PAYLOAD));
        STORE(chunk->stamp, ticket, release); /* pairs with chunks_copy */
    }
    return true;
}

static bool all_in_place(const Ring *ring, Packed place) {
    Chunk *chunk = &ring->chunks[place.first % ring->chunk_count];
    for (u64 at = 0; at < chunks_in(place); at++, chunk = following(ring, chunk))
        if (LOAD(chunk->stamp, relaxed) != place.first + at) return false;
    return true;
}

bool chunks_intact(const Ring *ring, Packed place) {
    FENCE(seq_cst); /* pairs with the load in evict */
    return all_in_place(ring, place);
}

bool chunks_copy(const Ring *ring, Packed place, char *to) {
    /* The row was published after its chunks, so having seen the row we see them. */
    Chunk *chunk = &ring->chunks[place.first % ring->chunk_count];
    for (u64 done = 0; done < place.length; done += CHUNK_PAYLOAD, chunk = following(ring, chunk))
        memcpy(to + done, chunk->payload, MIN(place.length - done, (u64)CHUNK_PAYLOAD));
    FENCE(acquire); /* pairs with the fence in chunks_write */
    return all_in_place(ring, place);
}

bool chunks_read(const Ring *ring, Packed place, char *scratch, char *value, size_t size) {
    return place.length <= packed_room(size) && chunks_copy(ring, place, scratch) &&
           ring->decompress(scratch, value, (int)place.length, (int)size) == (int)size;
}
