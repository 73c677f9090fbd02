#include "ring/stream.h"

static bool is_open_under(const Handle *handle, u64 link) {
    return link & OPEN && seat_of(handle->ring, link) == handle->seat;
}

void stream_link(Handle *handle, u64 id, u64 flags, u64 target) {
    Row *row = row_of(handle->ring, id);
    if (!holds(row, id)) return;
    u64 link = LOAD(links_of(row)->next, relaxed);
    FAULT_POINT("link");
    /* Should the slot be reused meanwhile, the new row's link names another seat, and this does nothing.
     * The swap pairs with read_links: who sees the link sees the successor. */
    if (is_open_under(handle, link)) SWAP_IF(links_of(row)->next, link, (link & (LAST | CUT)) | flags | target);
}

void stream_finish_link(Handle *heir, u64 slot) {
    Row *row = row_at(heir->ring, slot);
    u64 id = LOAD(row->stamp, acquire); /* pairs with slot_publish */
    u64 previous = LOAD(links_of(row)->previous, relaxed);
    /* A tail whose step is not yet marked as the last was written for a cut. */
    u64 flags = is_step(heir->ring, row) ? 0 : LAST | CUT;
    if (!is_id(id) || !still_holds(row, id)) return;
    if (LOAD(links_of(row_of(heir->ring, previous))->next, relaxed) & LAST) flags = 0;
    stream_link(heir, previous, flags, id);
}

static void end_stream(Handle *heir, u64 id, LinkValues links) {
    Ring *ring = heir->ring;
    u64 flags = 0;
    if (!ring->has_next) {
        if (!(links.next & LAST)) flags = LAST | CUT;
    } else if (!(links.step & TAIL) && links.step & VALUE_BITS) {
        /* This step's next values died with its writer, so it serves as the tail of the step before.
         * No other row's link can equal this id, so the swap cannot land on a reused slot. */
        u64 expected = id;
        if (SWAP_IF(links_of(row_of(ring, links.previous))->next, expected, LAST | CUT | id)) count(heir, CUTS, 1);
        FAULT_POINT("abandon");
    }
    if (flags) count(heir, CUTS, 1);
    stream_link(heir, id, flags, 0);
}

void stream_end_abandoned(Handle *heirs, size_t heir_count, u64 from, u64 to) {
    Ring *ring = heirs->ring;
    for (u64 ticket = from; ticket < to; ticket++) {
        Row *row = row_of(ring, ticket);
        __builtin_prefetch((char *)&links_of(row)->next + 16 * ring->row_size);
        if (!(LOAD(links_of(row)->next, relaxed) & OPEN)) continue;
        u64 id = LOAD(row->stamp, relaxed); /* which read_links checks */
        LinkValues links;
        if (!read_links(row, id, &links)) continue;
        for (Handle *heir = heirs; heir < heirs + heir_count; heir++)
            if (is_open_under(heir, links.next)) end_stream(heir, id, links);
    }
}
