#include "write/write.h"

#include <errno.h>

#include "write/admit.h"
#include "write/filing.h"
#include "ring/bulk.h"
#include "index/dirty.h"
#include "index/index.h"
#include "write/reservoir.h"
#include "write/stowing.h"
#include "ring/slot.h"
#include "ring/pace.h"
#include "ring/stream.h"
#include "ring/tickets.h"

/* A killed writer wastes the tickets that it holds, so it takes few at a time. */
enum { MOST_TICKETS = 256, FRUITLESS_LAPS = 16, PREFETCHED_ROW = 8192 };

/* What a new row's header will say. */
typedef struct {
    u32 stream;
    const u32 *priorities; /* per tree: the lower half of the word */
    u64 previous, episode, step, flags;
} Header;

void writer_free(Writer *writer) {
    if (writer->streams && writer->handle.ring) free_kept(writer, writer->handle.ring);
    if (writer->streams) free(writer->streams[0].expected);
    free(writer->staged.bytes);
    free(writer->spans);
    free(writer->streams);
    free(writer->values);
    free(writer->places);
    free(writer->packed);
    free(writer->zeros);
    *writer = (Writer){0};
}

void writer_free_inherited(Writer *writer) {
    writer->staged.bytes = NULL;
    writer->handle.ring = NULL;
    writer_free(writer);
}

static bool allocate(Writer *writer, const Ring *ring) {
    size_t room = 1;
    for (const Column *column = ring->columns; column < ring->columns + ring->column_count; column++) {
        if (column->has_next) writer->expected_size += expected_size_of(column);
        if (column->packed) room += packed_room(column->size);
    }
    writer->values = calloc((size_t)ring->column_count, sizeof *writer->values);
    writer->places = calloc((size_t)ring->column_count, sizeof *writer->places);
    writer->spans = calloc((size_t)ring->column_count, sizeof *writer->spans);
    writer->packed = malloc(room);
    if (ring->has_next && ring->apart.record_size && !(writer->zeros = calloc(ring->apart.record_size, 1)))
        return false;
    writer->streams = calloc(writer->stream_count, sizeof(Stream));
    if (!writer->values || !writer->places || !writer->spans || !writer->packed || !writer->streams) return false;
    char *expected = calloc(writer->stream_count * writer->expected_size + 1, 1);
    for (u32 index = 0; expected && index < writer->stream_count; index++)
        writer->streams[index].expected = expected + index * writer->expected_size;
    return expected;
}

Status writer_open(Writer *writer, Ring *ring, u32 stream_count, bool cuts_at_gaps) {
    *writer = (Writer){.stream_count = stream_count, .cuts_at_gaps = cuts_at_gaps};
    Status status = allocate(writer, ring) ? handle_open(&writer->handle, ring, WRITING) : NO_MEMORY;
    if (status != OK) {
        writer_free(writer);
        return status;
    }
    writer->label = atomic_fetch_add(&ring->control->writers, 1);
    writer->first_stream = atomic_fetch_add(&ring->control->streams, stream_count);
    return OK;
}

static inline void mark_used_tickets(Writer *writer) {
    Ring *ring = writer->handle.ring;
    if (ring->tree_count && writer->unmarked != writer->ticket)
        dirty_mark_tickets(ring, writer->unmarked, writer->ticket);
    writer->unmarked = writer->ticket;
}

/* Relaxed, as Seat.oldest_open always is: only an heir reads it. */
static inline void begin_tickets(Writer *writer, u64 first, u64 end) {
    Word *oldest_open = &writer->handle.seat->oldest_open;
    if (writer->handle.ring->episodic && !LOAD(*oldest_open, relaxed)) STORE(*oldest_open, first, relaxed);
    writer->ticket = writer->unmarked = first;
    writer->tickets_end = end;
}

static inline u64 next_ticket(Writer *writer) {
    if (writer->ticket == writer->tickets_end) {
        mark_used_tickets(writer);
        u64 wanted = MIN(MAX(writer->rows_left, 1), (u64)MOST_TICKETS);
        tickets_expect(&writer->handle, MAX(writer->tickets_end, 1));
        /* Pairs with tickets_settled: who sees the head move sees what we expect. */
        u64 first = atomic_fetch_add_explicit(&writer->handle.ring->control->head, wanted, memory_order_release);
        tickets_hold(&writer->handle, first, first + wanted);
        begin_tickets(writer, first, first + wanted);
        FAULT_POINT("ticket");
    }
    return writer->ticket++;
}

/* Only a stream's newest row has an open link. */
static void show_oldest_open(Writer *writer) {
    u64 oldest = UINT64_MAX;
    for (u32 index = 0; index < writer->stream_count; index++) oldest = MIN(oldest, writer->streams[index].newest - 1);
    STORE(writer->handle.seat->oldest_open, oldest + 1, relaxed); /* by wrapping, 0 counts as the highest */
}

static inline void finish_call(Writer *writer) {
    mark_used_tickets(writer);
    writer->tickets_end = writer->ticket; /* any left would be stale by the next call */
    writer->rows_left = 0;
    if (writer->handle.ring->episodic) show_oldest_open(writer);
    if (has_arena(writer->handle.ring)) budget_drop(&writer->handle), forget_staged(writer);
    tickets_drop(&writer->handle);
    work_done(&writer->handle);
}

static inline bool is_protected(const Ring *ring, Row *row, u64 stamp) {
    if (!is_id(stamp)) return false;
    /* Relaxed: a pin that comes too late only costs its reader another copy. */
    if (ring->keeps_newest) return stamp >= newest_id(ring) || stamp == LOAD(ring->control->pinned, relaxed);
    return ring->back_pressure && is_awaited(ring, row, NULL);
}

/* A slot that we have reserved can be busy for a moment, with a writer that evicts its row for the bytes. */
static u64 stamp_once_emptied(const Writer *writer, Row *row, u64 id, u64 stamp) {
    const Ring *ring = writer->handle.ring;
    if (id >= writer->room.end || is_spoken_for(ring, &writer->room, id, stamp)) return stamp;
    for (int tries = 0; stamp & BUSY && is_alive(ring, stamp) && make_way(tries); tries++)
        stamp = LOAD(row->stamp, acquire); /* pairs with slot_publish */
    return stamp;
}

/* Takes tickets until one's slot is ours. A writer that was stopped and lapped finds newer rows, and moves on. */
static inline u64 claim(Writer *writer, bool *counted) {
    Ring *ring = writer->handle.ring;
    for (u64 tries = 1; tries <= MOST_TICKETS + FRUITLESS_LAPS * ring->capacity; tries++) {
        u64 id = next_ticket(writer), slot = slot_of(ring, id);
        Row *row = row_at(ring, slot);
        u64 stamp = LOAD(row->stamp, acquire); /* pairs with slot_publish */
        bool is_shared = ring->back_pressure && has_arena(ring);
        if (is_shared && stamp & BUSY) stamp = stamp_once_emptied(writer, row, id, stamp);
        bool free = may_replace(ring, stamp, id) && !is_protected(ring, row, stamp) &&
                    !is_spoken_for(ring, &writer->room, id, stamp);
        if (free && slot_take_even_so(&writer->handle, slot, &stamp, counted)) {
            if (stamp & BUSY)
                record_wrap(ring, id - ring->capacity);
            else if (stamp)
                record_eviction(&writer->handle, row, stamp, id);
            return id;
        }
        if (free && is_shared) writer->ticket--;           /* that has happened just now, so look again */
        if (tries % ring->capacity == 0) yield_the_core(); /* more writers than slots: let one finish */
    }
    return 0;
}

static inline void write_header(const Writer *writer, Row *row, u32 tag, u32 stream, const u32 *priorities) {
    /* Relaxed: slot_publish releases all of it. */
    const Ring *ring = writer->handle.ring;
    Word *words = priorities_of(ring, row);
    for (int tree = 0, trees = ring->tree_count; tree < trees; tree++)
        STORE(words[tree], tagged(tag, priorities[tree]), relaxed);
    for (int consumer = 0; consumer < ring->consumer_count; consumer++)
        STORE(*mark_of(ring, row, consumer), tagged(tag, 0), relaxed);
    STORE(row->hits, tagged(tag, 0), relaxed);
    STORE(row->writer, writer->label, relaxed);
    STORE(row->stream, writer->first_stream + stream, relaxed);
}

/* As claim, and stows the row's values. Chunks come first, as making room takes other slots, one at a time. */
static u64 claim_with_arena(Writer *writer, bool is_tail, bool *counted) {
    Ring *ring = writer->handle.ring;
    Lease *lease = &writer->lease;
    u64 chunks = chunks_for(pack_values(writer, is_tail)), id;
    if (ring->reservoir) {
        if ((id = reservoir_claim(&writer->handle, counted)))
            stow_values(writer, slot_of(ring, id) * ring->most_row_bytes);
        return id;
    }
    if (!chunks || ring->rehearsed_limit) return claim(writer, counted);
    u64 ticket = writer->ticket < writer->tickets_end ? writer->ticket : LOAD(ring->control->head, relaxed);
    /* Under back-pressure the call has them already, unless its arrays have changed since they were measured. */
    if (ring->back_pressure ? chunks > lease->end - lease->next : !budget_take(&writer->handle, lease, chunks, ticket))
        return 0;
    stow_values(writer, next_byte_of(ring, lease));
    if ((id = claim(writer, counted))) budget_give(ring, lease, chunks, id);
    return id;
}

static inline void copy_into(Row *row, const Column *column, const char *value) {
    if (value)
        copy_value((char *)row + column->offset, value, size_in_row(column));
    else
        memset((char *)row + column->offset, 0, size_in_row(column));
    FAULT_POINT("copy");
}

/* Stores writer->values in a folder's slot, and uses them up. If the disk refuses, it leaves the slot empty. */
static bool fill_on_disk(Writer *writer, Row *row, u64 id, bool counted) {
    const Ring *ring = writer->handle.ring;
    const char **values = writer->values;
    for (int index = 0; index < ring->column_count; index++) {
        const Column *column = &ring->columns[index];
        if (!column->apart) copy_into(row, column, values[index]);
        if (!values[index]) values[index] = writer->zeros;
    }
    if (!writer->disk_error && !file_row(ring, row, id, values)) writer->disk_error = errno;
    if (!writer->disk_error) return true;
    slot_publish(&writer->handle, row, 0, counted, false);
    dirty_mark(writer->handle.ring, slot_of(ring, id), 1);
    return false;
}

/* Why a row could not be stored. */
static Status failure_of(const Writer *writer) { return (errno = writer->disk_error) ? DISK_ERROR : NO_SLOT; }

/* Stores writer->values, and returns the row's id, or 0 if no slot could be had or the disk refused. */
static inline u64 store_row(Writer *writer, const Header *header) {
    Ring *ring = writer->handle.ring;
    if (writer->disk_error) return 0;
    bool counted;
    u64 id = has_arena(ring)   ? claim_with_arena(writer, header->step & TAIL, &counted)
             : ring->reservoir ? reservoir_claim(&writer->handle, &counted)
                               : claim(writer, &counted);
    if (!id) return 0;
    FAULT_POINT("claim");

    Row *row = row_of(ring, id);
    __builtin_prefetch((char *)row + ring->row_size + 256, 1);
    write_header(writer, row, tag_of(ring, id), header->stream, header->priorities);
    if (ring->episodic) {
        Links *links = links_of(row);
        STORE(links->next, OPEN | header->flags | writer->handle.number, relaxed);
        STORE(links->previous, header->previous, relaxed);
        STORE(links->episode, header->episode ? header->episode : id, relaxed);
        STORE(links->step, header->step, relaxed);
    }
    if (!ring->on_disk) {
        const char *const *value = writer->values;
        for (const Column *column = ring->columns, *end = column + ring->column_count; column < end; column++)
            copy_into(row, column, *value++);
    } else if (!fill_on_disk(writer, row, id, counted)) {
        return 0;
    }
    slot_publish(&writer->handle, row, id, counted, !(header->step & TAIL));
    FAULT_POINT("publish");
    if (ring->reservoir) dirty_mark(ring, slot_of(ring, id), 1); /* other rows are marked by their tickets */
    return id;
}

/* Stores writer->values as the stream's next row, and adds `flags` to the link that leads to it. */
static u64 append(Writer *writer, Header *header, u64 flags) {
    Stream *stream = &writer->streams[header->stream];
    header->previous = stream->newest;
    header->episode = stream->episode;
    header->step |= stream->steps;
    u64 id = store_row(writer, header);
    if (!id) return 0;
    stream_link(&writer->handle, stream->newest, flags, id);
    return stream->newest = id;
}

/* Relaxed: if we miss it, the step only gets a tail that nothing needs. */
static bool was_removed(const Ring *ring, u64 id) {
    u64 stamp = LOAD(row_of(ring, id)->stamp, relaxed);
    return is_removed(stamp) && last_id_in(stamp) == id;
}

/* Closes the open episode. `flags` is 0 if its newest step already says that it is the last. */
static bool end_episode(Writer *writer, u32 index, u64 flags) {
    const Ring *ring = writer->handle.ring;
    Stream *stream = &writer->streams[index];
    if (ring->has_next && !(flags && was_removed(ring, stream->newest))) {
        point_at_tail(writer, NULL, 0, stream->expected);
        static const u32 none[MAX_TREES];
        Header header = {.stream = index, .priorities = none, .step = TAIL};
        u64 id = append(writer, &header, flags);
        if (!id && flags) return false;
        /* A finished episode whose tail found no slot loses its last step; the next one starts clean. */
        if (!id) {
            stream_link(&writer->handle, stream->newest, 0, 0);
            stream->newest = 0;
        }
    } else if (flags) {
        stream_link(&writer->handle, stream->newest, flags, OPEN | writer->handle.number);
    }
    if (flags) count(&writer->handle, CUTS, 1);
    writer->endings++, writer->ended_steps += stream->steps;
    stream->episode = stream->steps = 0;
    return true;
}

static inline void point_at_row(Writer *writer, const Rows *rows, size_t at) {
    const Ring *ring = writer->handle.ring;
    for (int index = 0; index < ring->column_count; index++)
        writer->values[index] = rows->values[index] + at * ring->columns[index].size;
}

static u64 store_step(Writer *writer, const Rows *rows, size_t at, Header header) {
    const Ring *ring = writer->handle.ring;
    Stream *stream = &writer->streams[header.stream];
    if (writer->cuts_at_gaps && stream->episode && differing_column(ring, rows, at, SIZE_MAX, stream->expected) >= 0 &&
        !end_episode(writer, header.stream, LAST | CUT))
        return 0;

    bool last = ends_episode(ring, rows, at);
    header.flags = last ? LAST : 0;
    header.step = rows->values[ring->column_count - 2][at] ? TERMINAL : 0;
    point_at_row(writer, rows, at);
    u64 id = append(writer, &header, 0);
    if (!id) return 0;

    if (!stream->episode) stream->episode = id;
    stream->steps++;
    char *expected = stream->expected;
    for (int index = 0; index < ring->column_count; index++) {
        const Column *column = &ring->columns[index];
        if (!column->has_next) continue;
        const char *value = rows->next_values[index] + at * column->size;
        column->item_size ? keep_value(expected, value) : copy_value(expected, value, column->size);
        expected += expected_size_of(column);
    }
    return !last || end_episode(writer, header.stream, 0) ? id : 0;
}

/* store_row for the commonest case, with all that stays the same taken out of the loop: rows from `at` on, of one
 * stream, into consecutive slots of a plain ring. Returns how many, and stops at any slot that needs thought. */
static size_t store_run(Writer *writer, const Rows *rows, size_t at, u32 *priorities, int64_t *ids) {
    Handle handle = writer->handle;
    const Ring *ring = handle.ring;
    u64 first = next_ticket(writer), slot = slot_of(ring, first);
    size_t most = MIN(MIN(writer->tickets_end - first, ring->capacity - slot), rows->count - at), done = 0;
    const size_t row_size = ring->row_size, ahead = MAX(row_size, 1024);
    const int columns = ring->column_count;
    const u32 tag = tag_of(ring, first);
    const bool in_bulk = row_size > PREFETCHED_ROW && ring->capacity * row_size >= LEAST_BULK_RING;
    for (Row *row = row_at(ring, slot); done < most; done++, at++, row = (Row *)((char *)row + row_size)) {
        u64 id = first + done, stamp = LOAD(row->stamp, acquire); /* pairs with slot_publish */
        bool counted;
        if ((stamp & (BUSY | VALUE_BITS)) >= id || !slot_take(&handle, slot + done, stamp, &counted)) break;
        FAULT_POINT("claim");
        /* The next swap waits until these stores are done, so their lines had better be here by then. */
        for (size_t line = 0; row_size <= PREFETCHED_ROW && line < row_size; line += 64)
            __builtin_prefetch((char *)row + ahead + line, 1);
        if (stamp) record_eviction(&handle, row, stamp, id);
        for (int tree = 0; tree < ring->tree_count; tree++)
            if (rows->priorities[tree]) priorities[tree] = bits_of(rows->priorities[tree][at]);
        write_header(writer, row, tag, 0, priorities);
        for (int index = 0; index < columns; index++) {
            const Column *column = &ring->columns[index];
            const char *value = rows->values[index] + at * column->size;
            if (in_bulk && column->size >= LEAST_BULK_VALUE) /* slot_take's locked swap keeps even these behind it */
                bulk_copy((char *)row + column->offset, value, column->size, value + column->size);
            else
                copy_value((char *)row + column->offset, value, column->size);
            FAULT_POINT("copy");
        }
        if (in_bulk) bulk_finish(); /* or slot_publish would not release them */
        slot_publish(&handle, row, id, counted, true);
        FAULT_POINT("publish");
        ids[at] = (int64_t)id;
    }
    writer->ticket = first + done;
    return done;
}

/* It looks for chunks before it takes slots, and takes them after, so that a wait wastes neither. */
static Status take_room(Writer *writer, Need need, bool insists, Gap *gap, Effort *effort) {
    Handle *handle = &writer->handle;
    Room *room = &writer->room;
    room->rows = need.rows, room->spare = need.spare, room->insists = insists;
    u64 wanted = need.chunks + need.spare_chunks;
    Status status = wanted ? budget_find(handle, &writer->lease, wanted, insists, effort) : OK;
    gap->row = status == NEVER_FITS ? wanted * CHUNK_BYTES : 0;
    if (status == OK) status = reserve_room(handle, room, effort);
    if (status != OK) return status;
    begin_tickets(writer, room->first, room->end);
    while (need.chunks && !budget_take_found(handle, &writer->lease, need.chunks)) {
        if ((status = budget_find(handle, &writer->lease, wanted, insists, effort)) == OK) continue;
        finish_call(writer); /* another writer was first, and the tickets go unused */
        return status == NEVER_FITS ? NO_ROOM : status;
    }
    return OK;
}

/* A learner may give way to a writer that is held, or ask for more: see ring/pace.h. */
static Status hold_back(const Writer *writer, Status status, u64 steps, Effort *effort) {
    if (status != TOO_EARLY && status != NO_ROOM) return status;
    effort->lack = status == NO_ROOM ? (Lack){USES, 1} : writer_lack(writer->handle.ring, steps);
    rouse_learners(writer->handle.ring->control);
    return status;
}

static inline void announce(Writer *writer, u64 steps) {
    const Ring *ring = writer->handle.ring;
    Bell *bells = ring->control->bells;
    bell_count(&bells[ARRIVALS], steps + writer->ended_steps);
    if (writer->endings) bell_count(&bells[ENDINGS], writer->endings);
    if (ring->back_pressure) bell_count(&bells[USES], 1); /* another writer may have met our unfinished rows */
    writer->endings = writer->ended_steps = 0;
}

Status writer_check(Writer *writer, const Rows *rows, Gap *gap) { return admit(writer, rows, gap, &(Need){0}); }

Status writer_add(Writer *writer, const Rows *rows, int64_t *ids, Gap *gap, Effort *effort) {
    Ring *ring = writer->handle.ring;
    u64 steps = steps_in(rows);
    Need need = {0};
    Status admitted = admit(writer, rows, gap, &need);
    if (admitted == OK && need.rows) admitted = take_room(writer, need, false, gap, effort);
    if (admitted != OK) return hold_back(writer, admitted, steps, effort);
    writer->rows_left = steps;
    writer->disk_error = 0;
    if (ring->reservoir) tickets_expect(&writer->handle, LOAD(ring->control->head, relaxed)); /* a lower bound */

    u32 priorities[MAX_TREES];
    for (int tree = 0; tree < ring->tree_count; tree++) priorities[tree] = default_bits(ring, tree);
    bool is_plain =
        !(ring->episodic || has_arena(ring) || ring->reservoir || ring->back_pressure || ring->keeps_newest) &&
        !ring->on_disk && writer->stream_count == 1 && !rows->active;
    Header header = {.priorities = priorities};
    u64 added = 0;
    for (size_t at = 0; at < rows->count; at++) {
        if (is_plain) {
            size_t run = store_run(writer, rows, at, priorities, ids);
            added += run, writer->rows_left -= run;
            if (run) {
                at += run - 1;
                continue;
            }
        }
        ids[at] = -1;
        if (!rows->active || rows->active[at]) {
            for (int tree = 0; tree < ring->tree_count; tree++)
                if (rows->priorities[tree]) priorities[tree] = bits_of(rows->priorities[tree][at]);
            u64 id;
            if (ring->episodic) {
                id = store_step(writer, rows, at, header);
            } else {
                point_at_row(writer, rows, at);
                id = store_row(writer, &header);
            }
            if (!id && (!ring->reservoir || writer->disk_error)) break;
            if (id) ids[at] = (int64_t)id;
            added++;
            writer->rows_left--;
        }
        if (++header.stream == writer->stream_count) header.stream = 0;
    }
    bool is_whole = !writer->rows_left && !writer->disk_error;
    gap->row = added;
    finish_call(writer);
    for (int tree = 0; tree < ring->tree_count; tree++) {
        u32 highest = 0;
        for (size_t at = 0; rows->priorities[tree] && at < rows->count; at++)
            if (!rows->active || rows->active[at]) highest = MAX(highest, bits_of(rows->priorities[tree][at]));
        if (highest) raise_default_priority(ring, tree, float_of(highest));
    }
    count(&writer->handle, ADDED, added);
    pace_count_added(ring, added);
    announce(writer, added);
    return is_whole ? OK : failure_of(writer);
}

Status writer_cut(Writer *writer, const bool *chosen, Gap *gap, Effort *effort) {
    const Ring *ring = writer->handle.ring;
    Need need = {0};
    for (u32 index = 0; ring->back_pressure && ring->has_next && index < writer->stream_count; index++)
        if (writer->streams[index].episode && (!chosen || chosen[index]))
            need_tail(writer, &need, NULL, 0, writer->streams[index].expected);
    Status status = need.rows ? take_room(writer, need, true, gap, effort) : OK;
    if (status != OK) return hold_back(writer, status, 0, effort);
    writer->disk_error = 0;
    for (u32 index = 0; index < writer->stream_count; index++)
        if (writer->streams[index].episode && (!chosen || chosen[index]) && !end_episode(writer, index, LAST | CUT))
            status = NO_SLOT;
    finish_call(writer);
    announce(writer, 0);
    return status == OK ? OK : failure_of(writer);
}

static void end_streams(Writer *writer) {
    /* Without room for a tail, the streams end as a dead writer's do. */
    bool is_cut = writer_cut(writer, NULL, &(Gap){0}, ENDLESS_EFFORT) == OK;
    for (Stream *stream = writer->streams; stream < writer->streams + writer->stream_count; stream++) {
        if (!is_cut && stream->newest) stream_end_abandoned(&writer->handle, 1, stream->newest, stream->newest + 1);
        stream_link(&writer->handle, stream->newest, 0, 0);
    }
    if (writer->handle.ring->episodic) rouse_learners(writer->handle.ring->control);
}

void writer_close(Writer *writer) {
    if (call_begin(&writer->handle)) end_streams(writer);
    handle_close(&writer->handle);
    writer_free(writer);
}
