/* A growing set of ids, private to one call. All zeros is an empty one. */
#pragma once

#include <stdlib.h>

#include "ring/ring.h"

typedef struct {
    u64 *places; /* open addressing; 0 is free */
    size_t room, count;
} IdSet;

static inline u64 *idset_place(const IdSet *set, u64 id) {
    size_t place = high_product(id * 0x9e3779b97f4a7c15, set->room);
    while (set->places[place] && set->places[place] != id) place = place + 1 == set->room ? 0 : place + 1;
    return &set->places[place];
}

static inline bool idset_has(const IdSet *set, u64 id) { return set->count && *idset_place(set, id); }

static inline void idset_clear(IdSet *set) {
    free(set->places);
    *set = (IdSet){0};
}

/* False if memory ran out. */
static inline bool idset_add(IdSet *set, u64 id) {
    if (2 * set->count >= set->room) {
        IdSet larger = {.room = MAX(4 * set->room, 256), .count = set->count};
        if (!(larger.places = calloc(larger.room, sizeof(u64)))) return false;
        for (size_t place = 0; place < set->room; place++)
            if (set->places[place]) *idset_place(&larger, set->places[place]) = set->places[place];
        free(set->places);
        *set = larger;
    }
    u64 *place = idset_place(set, id);
    set->count += !*place;
    *place = id;
    return true;
}
