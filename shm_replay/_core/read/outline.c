#include "read/outline.h"

#include "read/sums.h"
#include "ring/edits.h"
#include "ring/removals.h"

enum { HOPS_AHEAD = 12, FEW_OUTLINES = 64 };

static void outline_free(Outline *outline) {
    if (outline) free(outline->milestones);
    free(outline);
}

static Outline *outline_in(const IdEntry *entry) { return (Outline *)(uintptr_t)entry->value; }

void outlines_close(Outlines *outlines) {
    IdMap *map = &outlines->by_episode;
    for (size_t at = 0; at < map->room; at++) outline_free(outline_in(&map->entries[at]));
    idmap_clear(map);
    outlines->kept = 0;
    free(outlines->value);
    outlines->value = NULL;
}

static bool keep(IdMap *map, u64 episode, Outline *outline) {
    idmap_put(map, episode, (uintptr_t)outline);
    if (!map->has_failed) return true;
    outline_free(outline);
    return map->has_failed = false;
}

typedef struct {
    Outlines *outlines;
    const Ring *ring;
} Hearer;

/* Relaxed: a removed row keeps its links. For a slot that has been used again, see distrust_outlines. */
static void forget_episode_in(void *context, u64 slot) {
    const Hearer *hearer = context;
    u64 episode = LOAD(links_of(row_at(hearer->ring, slot))->episode, relaxed);
    Outline *outline = is_id(episode) ? outline_of(hearer->outlines, episode) : NULL;
    if (outline) outline_forget(outline);
}

/* Under back-pressure a removed row's slot can be used again long before its episode goes, and then tells nothing. */
static void hear_of_edits(Outlines *outlines, const Ring *ring) {
    u32 kinds = REMOVALS | (outlines->plan ? outlines->plan->return_kinds : 0);
    bool trusts_slots = outlines->by_episode.count && !(ring->back_pressure && may_have_holes(ring));
    if (!edits_since(ring, &outlines->edits_heard, kinds, trusts_slots ? forget_episode_in : NULL,
                     &(Hearer){outlines, ring}))
        outlines_close(outlines);
}

void outlines_tidy(Outlines *outlines, const Ring *ring) {
    hear_of_edits(outlines, ring);
    IdMap old = outlines->by_episode;
    if (!old.count) return;
    u64 head = LOAD(ring->control->head, relaxed); /* it only decides when */
    if (old.count < outlines->kept + outlines->kept / 2 + FEW_OUTLINES && head - outlines->tidied_at < ring->capacity)
        return;
    outlines->tidied_at = head;
    outlines->by_episode = (IdMap){0};
    for (IdEntry *entry = old.entries; entry < old.entries + old.room; entry++) {
        Outline *outline = outline_in(entry);
        if (outline && holds(row_of(ring, outline->tip), outline->tip))
            keep(&outlines->by_episode, entry->id, outline);
        else
            outline_free(outline);
    }
    outlines->kept = outlines->by_episode.count;
    idmap_clear(&old);
}

/* A stream's rows mostly lie evenly spaced. */
static inline void prefetch_beyond(const Ring *ring, u64 id, u64 next) {
    const char *row = (const char *)row_of(ring, next + HOPS_AHEAD * (next - id));
    prefetch(row);
    prefetch(row + 64);
}

static Outline *outline_for(Outlines *outlines, u64 episode) {
    Outline *outline = outline_of(outlines, episode);
    if (outline || !is_id(episode)) return outline;
    return (outline = calloc(1, sizeof *outline)) && keep(&outlines->by_episode, episode, outline) ? outline : NULL;
}

void outline_note_gap(Outlines *outlines, u64 episode, u64 id) {
    Outline *outline = outline_for(outlines, episode);
    if (outline) outline->gap = MAX(outline->gap, id);
}

Outline *outline_follow(Outlines *outlines, const Ring *ring, u64 episode, u64 id) {
    Outline *outline = outline_for(outlines, episode);
    if (!outline || outline->has_ended) return outline;
    LinkValues links;
    for (id = MAX(id, outline->tip); read_links(row_of(ring, id), id, &links); outlines->hops++) {
        u64 next = successor_in(links.next);
        outline->tip = id, outline->tip_link = links.next, outline->tip_step = links.step;
        outline->has_ended = links.next & LAST && (!ring->has_next || (next > id && holds(row_of(ring, next), next)));
        if (outline->has_ended || links.next & OPEN) return outline;
        if (links.next & LAST || next <= id) break;
        prefetch_beyond(ring, id, next);
        id = next;
    }
    return outline_forget(outline), NULL;
}

static size_t milestone_size(const Outlines *outlines) {
    return sizeof(Milestone) + (outlines->plan ? outlines->plan->return_count : 0) * sizeof(double);
}

static Milestone *milestone_at(const Outlines *outlines, const Outline *outline, size_t place) {
    return (Milestone *)(outline->milestones + place * milestone_size(outlines));
}

static u64 place_of(const Outline *outline, u64 step) {
    return (outline->tip_step & VALUE_BITS) / MILESTONE_STEPS - step / MILESTONE_STEPS;
}

const Milestone *milestone_before(const Outlines *outlines, const Outline *outline, u64 step) {
    return place_of(outline, step) < outline->count ? milestone_at(outlines, outline, place_of(outline, step)) : NULL;
}

static bool make_room(Outlines *outlines, Outline *outline, u64 wanted) {
    if (outline->count < outline->room) return true;
    size_t room =
        MIN(MAX(wanted, outline->room + outline->room / 2), (outline->tip_step & VALUE_BITS) / MILESTONE_STEPS + 1);
    char *milestones = realloc(outline->milestones, room * milestone_size(outlines));
    if (!milestones) return outlines->has_failed = true, false;
    outline->milestones = milestones, outline->room = room;
    return true;
}

static const char *reward_in(Outlines *outlines, const Output *output, const Row *row, u64 id) {
    if (!output->column->annotation) return stored_value(output, row);
    if (!outlines->value && !(outlines->value = malloc(outlines->plan->scratch_size)))
        return outlines->has_failed = true, NULL;
    return value_read(outlines->plan->ring, output->column, row, id, outlines->value) == PRESENT ? outlines->value
                                                                                                 : NULL;
}

/* Adds its rewards to the returns from the next step on. False if it lacks a value. */
static inline bool take_in_step(Outlines *outlines, const Row *row, u64 id, u64 link, double *returns) {
    const Plan *plan = outlines->plan;
    for (const Output *output = plan->outputs; plan->return_count && output < plan->outputs + plan->output_count;
         output++) {
        if (output->what != TO_GO) continue;
        const char *reward = reward_in(outlines, output, row, id);
        if (!reward) return false;
        for (size_t element = 0; element < elements_of(output); element++, returns++)
            *returns = return_from(number_in(output, reward, element), link, plan->gamma, *returns);
    }
    return has_needed(plan->ring, &plan->window, id);
}

/* Goes back from the earliest milestone, or from the end, to the next one. */
static bool add_milestone(Outlines *outlines, const Ring *ring, Outline *outline) {
    Milestone *milestone = milestone_at(outlines, outline, outline->count);
    LinkValues links = {.previous = outline->tip};
    u64 later = UINT64_MAX;
    if (outline->count) {
        memcpy(milestone, milestone_at(outlines, outline, outline->count - 1), milestone_size(outlines));
        if (!read_links(row_of(ring, milestone->id), later = milestone->id, &links)) return false;
    } else {
        memset(milestone, 0, milestone_size(outlines));
    }
    for (u64 id; (id = links.previous) < later; later = id, outlines->hops++) {
        Row *row = row_of(ring, id);
        if (!read_links(row, id, &links)) break;
        prefetch_beyond(ring, id, links.previous);
        if (outlines->plan && !take_in_step(outlines, row, id, links.next, milestone->returns)) break;
        if (!still_holds(row, id)) break;
        if (links.step % MILESTONE_STEPS == 0) return milestone->id = id, outline->count++, true;
    }
    return false;
}

const Milestone *outline_trace(Outlines *outlines, const Ring *ring, Outline *outline, u64 step) {
    u64 place = place_of(outline, step);
    if (!outline->has_ended || place > ring->capacity / MILESTONE_STEPS + 1) return NULL;
    while (outline->count <= place)
        if (!make_room(outlines, outline, place + 1) || !add_milestone(outlines, ring, outline)) return NULL;
    return milestone_at(outlines, outline, place);
}
