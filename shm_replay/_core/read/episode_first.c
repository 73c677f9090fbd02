#include "read/episode_first.h"

#include "ring/random.h"

enum { GUESSES = 8 };

static const Walk *give_up(Walk *walk, Verdict verdict) {
    walk->verdict = verdict;
    walk->alike_from = walk->alike_to = walk->anchor_id;
    walk->alike_before = 0;
    return walk;
}

/* Goes along so many steps, and keeps each one that passes with the odds that leave all equally likely. */
static const Walk *search(Walker *walker, Walk *walk, const Filter *filter, u64 steps, u64 *random, u64 *chosen) {
    u64 passed = 0;
    LinkValues links;
    for (u64 id = walk->anchor_id; steps--; id = successor_in(links.next), walker->hops++) {
        Row *row = row_of(walker->ring, id);
        if (!read_links(row, id, &links)) return give_up(walk, LOST);
        if (filter_passes(filter, row, id) && !random_below(random, ++passed)) *chosen = id;
    }
    return passed ? walk : give_up(walk, filter->kinds ? LOST : NEVER);
}

const Walk *choose_step(Walker *walker, const Plan *plan, const Filter *filter, u64 episode, u64 *random, u64 *chosen) {
    Walk *walk = walk_alone(walker, &plan->whole_episode, episode);
    if (walk->verdict != COMPLETE) return walk;
    size_t steps = rest_of(walker->ring, walk);
    u64 last_step = walk->outline ? walk->outline->tip_step : walk->stops[steps - 1].step;
    if (plan->window.skips_truncated && !(last_step & TERMINAL)) steps -= MIN(steps, plan->window.after);
    if (!steps) return give_up(walk, NEVER);
    for (int guess = 0; guess < GUESSES; guess++) {
        walk_to_steps(walker, &walk, &(u64){random_below(random, steps)}, 1);
        if (walk->verdict != COMPLETE) return walk;
        const Stop *stop = &walk->stops[walk->sought];
        if (!filter || filter_passes(filter, stop->row, stop->id)) return *chosen = stop->id, walk;
    }
    return search(walker, walk, filter, steps, random, chosen);
}
