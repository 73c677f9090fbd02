/* Growing memory that is private to a process: a map from ids to numbers, and lists. All zeros is an empty one. */
#pragma once

#include "ring/base.h"

typedef struct {
    u64 id, value;
} IdEntry;

typedef struct {
    IdEntry *entries; /* open addressing; an id of 0 is free */
    size_t room, count;
    bool has_failed; /* memory ran out, and something was not put */
} IdMap;

static inline IdEntry *idmap_entry(const IdMap *map, u64 id) {
    size_t place = high_product(id * 0x9e3779b97f4a7c15, map->room);
    while (map->entries[place].id && map->entries[place].id != id) place = place + 1 == map->room ? 0 : place + 1;
    return &map->entries[place];
}

/* 0 if it is not there. */
static inline u64 idmap_get(const IdMap *map, u64 id) { return map->count ? idmap_entry(map, id)->value : 0; }

static inline void idmap_clear(IdMap *map) {
    if (map->entries) free(map->entries);
    *map = (IdMap){0};
}

static inline void idmap_put(IdMap *map, u64 id, u64 value) {
    if (2 * map->count >= map->room) {
        IdMap larger = {.room = MAX(4 * map->room, 256), .count = map->count, .has_failed = map->has_failed};
        if (!(larger.entries = calloc(larger.room, sizeof(IdEntry)))) return (void)(map->has_failed = true);
        for (size_t place = 0; place < map->room; place++)
            if (map->entries[place].id) *idmap_entry(&larger, map->entries[place].id) = map->entries[place];
        free(map->entries);
        *map = larger;
    }
    IdEntry *entry = idmap_entry(map, id);
    map->count += !entry->id;
    *entry = (IdEntry){id, value};
}

#define LIST_OF(type)       \
    struct {                \
        type *items;        \
        size_t count, room; \
    }

/* False if memory ran out. */
#define APPEND(list, ...)                                                                            \
    (((list).count < (list).room || grow_list(&(list).items, &(list).room, sizeof *(list).items)) && \
     ((list).items[(list).count++] = __VA_ARGS__, true))

static inline bool grow_list(void *items, size_t *room, size_t item_size) {
    void *old, *grown;
    memcpy(&old, items, sizeof old);
    if (!(grown = realloc(old, (2 * *room + 64) * item_size))) return false;
    memcpy(items, &grown, sizeof grown);
    *room = 2 * *room + 64;
    return true;
}
