#include "read/sieve.h"

#include "index/index.h"
#include "ring/edits.h"
#include "ring/random.h"

enum { LEAVES_AT_ONCE = 256, MOST_NEIGHBOURS = 32768, SLOTS_AHEAD = 12, TESTS_A_UNIT = 8 };

static u64 nodes_for(u64 children) { return (children + FAN - 1) / FAN; }

bool sieve_open(Sieve *sieve, const Ring *ring, Eligible eligible, int tree, bool reads_rows) {
    *sieve = (Sieve){.ring = ring,
                     .window = eligible.window,
                     .filter = eligible.filter,
                     .newest = eligible.newest,
                     .tree = tree,
                     .reads_rows = reads_rows,
                     .least = INFINITY};
    Tree *leaves = &sieve->leaves;
    u64 nodes = 0;
    for (u64 count = nodes_for(ring->capacity); !leaves->levels || count > 1; nodes += count)
        count = leaves->count[leaves->levels++] = nodes_for(count);
    /* Zeros mean hidden, so the pages for slots that were never used are never touched. */
    if (!(sieve->memory = calloc((nodes + 1) * sizeof(Node) + leaves->count[0] * FAN * sizeof *sieve->shown, 1)))
        return false;
    Node *next = (Node *)(((uintptr_t)sieve->memory + alignof(Node) - 1) & -alignof(Node));
    for (int level = 0; level < leaves->levels; next += leaves->count[level++]) leaves->nodes[level] = next;
    sieve->shown = (uint16_t *)next;
    sieve->changes_seen = UINT64_MAX;
    return true;
}

void sieve_close(Sieve *sieve) {
    free(sieve->memory);
    free(sieve->stale.items);
    free(sieve->aside.items);
    free(sieve->early.items);
    *sieve = (Sieve){0};
}

static inline void make_stale(Sieve *sieve, u32 leaf) {
    if (!sieve->stale.count || sieve->stale.items[sieve->stale.count - 1] != leaf)
        sieve->has_failed |= !APPEND(sieve->stale, leaf);
}

static inline void set_shown(Sieve *sieve, u64 slot, bool shown) {
    if (is_shown(sieve, (u32)slot) == shown) return;
    sieve->shown[slot / FAN] ^= (uint16_t)(1 << slot % FAN);
    make_stale(sieve, (u32)(slot / FAN));
}

typedef enum { LEAVE, SHOW, HIDE } Showing;

/* Makes the leaves of these tickets stale. There is at most a lap of them. */
static void touch_tickets(Sieve *sieve, u64 from, u64 to, Showing showing) {
    const Ring *ring = sieve->ring;
    for (u64 ticket = from, count; ticket < to; ticket += count) {
        u64 slot = slot_of(ring, ticket);
        count = MIN(MIN(to - ticket, ring->capacity - slot), FAN - slot % FAN);
        uint16_t bits = (uint16_t)(((1 << count) - 1) << slot % FAN), *shown = &sieve->shown[slot / FAN];
        if (showing != LEAVE) *shown = showing == SHOW ? *shown | bits : *shown & ~bits;
        make_stale(sieve, (u32)(slot / FAN));
    }
}

/* The rows of a stream, back from the last. Those before one that is gone would have needed it. Returns how many. */
static u64 set_stretch(Sieve *sieve, u64 first, u64 last, bool shown) {
    LinkValues links;
    u64 count = 0;
    for (u64 id = last; id >= first && read_links(row_of(sieve->ring, id), id, &links); id = links.previous) {
        set_shown(sieve, slot_of(sieve->ring, id), shown);
        count++;
        if (links.previous >= id) break;
    }
    return count;
}

/* Moves them along with the tip of their stream, as long as their episode goes on. Else it shows them: false. */
static bool follow_tip(Sieve *sieve, EarlyRows *rows) {
    const Ring *ring = sieve->ring;
    LinkValues tip, first, next;
    if (!read_links(row_of(ring, rows->tip), rows->tip, &tip)) return false;
    while (!(tip.next & (OPEN | LAST)) && !(tip.step & TAIL)) {
        u64 id = successor_in(tip.next);
        if (id <= rows->tip || !read_links(row_of(ring, id), id, &next)) break;
        if (!sieve->window->to_end) {
            if (!read_links(row_of(ring, rows->first), rows->first, &first) || first.episode != tip.episode) break;
            /* One more step completes at most one more window. */
            if ((next.step & VALUE_BITS) - (first.step & VALUE_BITS) + 1 >= sieve->window->after) {
                set_shown(sieve, slot_of(ring, rows->first), true);
                rows->first = successor_in(first.next);
            }
        }
        set_shown(sieve, slot_of(ring, rows->tip = id), false);
        tip = next;
    }
    if (tip.next & OPEN && !!(tip.next & LAST) == rows->tip_is_last) return true;
    set_stretch(sieve, rows->first, rows->tip, true);
    return false;
}

static int by_tip(const void *left, const void *right) {
    const EarlyRows *a = left, *b = right;
    return a->tip != b->tip ? (a->tip > b->tip) - (a->tip < b->tip) : (a->first > b->first) - (a->first < b->first);
}

static void follow_tips(Sieve *sieve) {
    EarlyRows *early = sieve->early.items;
    size_t kept = 0;
    for (size_t at = 0; at < sieve->early.count; at++)
        if (follow_tip(sieve, &early[at])) early[kept++] = early[at];
    sieve->early.count = kept;
    if (!sieve->has_new_early || !kept) return;
    sieve->has_new_early = false;
    qsort(early, kept, sizeof *early, by_tip); /* of those with one tip, the longest covers the others */
    sieve->early.count = 1;
    for (size_t at = 1; at < kept; at++)
        if (early[at].tip != early[sieve->early.count - 1].tip) early[sieve->early.count++] = early[at];
}

u64 sieve_backlog(const Sieve *sieve, const Ring *ring, Eligible eligible, int tree) {
    u64 head = LOAD(ring->control->head, relaxed), span = reach_of(ring, eligible.newest, head); /* only an estimate */
    u64 rows = MIN(head - sieve->unsettled, span), changes = 0, tests = 0;
    if (is_open(sieve) && tree >= 0) changes = LOAD(*ring->trees[tree].changes, relaxed) - sieve->changes_seen;
    if (eligible.filter) {
        rows = MIN(rows + edits_unheard(ring, sieve->edits_heard, eligible.filter->kinds), span);
        tests = rows / TESTS_A_UNIT;
    }
    return MIN(rows / FAN + changes, span / FAN) + tests + (sieve->early.count ? sieve->early.count + rows / 4 : 0);
}

static void show_slot(void *sieve, u64 slot) { set_shown(sieve, slot, true); }

/* A hidden slot can only get a new row under a ticket that was not settled when we last asked. */
void sieve_begin_pass(Sieve *sieve) {
    const Ring *ring = sieve->ring;
    u64 settled = tickets_settled(ring), head = LOAD(ring->control->head, relaxed); /* rows are checked one by one */
    u64 oldest = head - reach_of(ring, sieve->newest, head);
    if (sieve->floor) touch_tickets(sieve, MAX(sieve->floor, head - ring->capacity), oldest, HIDE);
    if (sieve->newest) sieve->floor = oldest;
    if (sieve->filter && !edits_since(ring, &sieve->edits_heard, sieve->filter->kinds, show_slot, sieve))
        sieve->unsettled = 0;
    touch_tickets(sieve, MAX(sieve->unsettled, oldest), head, SHOW);
    sieve->unsettled = settled;
    while (sieve->aside.count) set_shown(sieve, sieve->aside.items[--sieve->aside.count], true);
    follow_tips(sieve);
}

static inline void read_leaf(Sieve *sieve, u32 leaf, Node *node) {
    const Ring *ring = sieve->ring;
    const Node *shared = sieve->tree < 0 || sieve->reads_rows ? NULL : &ring->trees[sieve->tree].nodes[0][leaf];
    for (u32 child = 0, shown = sieve->shown[leaf]; child < FAN; child++) {
        float mass = shared ? shared->mass[child] : 1;
        /* No damage to the shared tree may reach ours, or a pass might never end. */
        node->mass[child] = (shown >> child & 1) & (mass > 0) & (mass <= ldexpf(2, MAX_MASS_LOG2)) ? mass : 0;
    }
    if (!sieve->reads_rows) return;
    for (u32 child = 0; child < FAN; child++) {
        if (!node->mass[child]) continue;
        u64 id = LOAD(row_at(ring, (u64)leaf * FAN + child)->stamp, relaxed); /* which index_mass checks */
        if ((node->mass[child] = index_mass(ring, sieve->tree, id)) > 0)
            sieve->least = MIN(sieve->least, node->mass[child]);
    }
}

/* False if the log had overrun us, and every leaf has to be weighed again. */
static bool read_log(Sieve *sieve) {
    const Tree *tree = &sieve->ring->trees[sieve->tree];
    u64 changes = LOAD(*tree->changes, relaxed), seen = sieve->changes_seen; /* under the lock */
    if (!changes) STORE(*tree->changes, changes = 1, relaxed);
    sieve->changes_seen = changes;
    if (seen == UINT64_MAX) return true; /* all its leaves are new */
    if (changes - seen > tree->changed_room) {
        u64 head = LOAD(sieve->ring->control->head, relaxed); /* rows are checked one by one */
        sieve->stale.count = 0;
        return touch_tickets(sieve, head - ring_span(sieve->ring, head), head, LEAVE), false;
    }
    for (u64 place = seen % tree->changed_room; seen != changes; seen++) {
        make_stale(sieve, (u32)MIN(tree->changed[place], tree->count[0] - 1));
        if (++place == tree->changed_room) place = 0;
    }
    return true;
}

bool sieve_weigh(Sieve *sieve, Effort *effort) {
    bool was_behind = sieve->stale.count > QUICK_WORK;
    if (sieve->tree >= 0 && !sieve->reads_rows && !read_log(sieve) && was_behind && effort->may_take_long)
        effort = ENDLESS_EFFORT; /* or other learners' updates could overrun us between every two pieces */
    while (sieve->stale.count) {
        size_t count = MIN(sieve->stale.count, (size_t)LEAVES_AT_ONCE);
        u32 *leaves = sieve->stale.items + (sieve->stale.count -= count);
        for (size_t at = 0; at < count; at++) {
            Node node;
            read_leaf(sieve, leaves[at], &node);
            tree_set(&sieve->leaves, leaves[at], 0, sum_of(node.mass), 0);
        }
        tree_refresh(&sieve->leaves, leaves, count);
        if (sieve->stale.count && is_spent(effort, sieve->reads_rows ? count * FAN : count)) return false;
    }
    return true;
}

float sieve_mass(const Sieve *sieve) { return tree_total(&sieve->leaves); }

void sieve_pick(Sieve *sieve, u64 *random, Pick *picks, size_t count) {
    const Ring *ring = sieve->ring;
    const Node *shared = sieve->tree < 0 || sieve->reads_rows ? NULL : ring->trees[sieve->tree].nodes[0];
    tree_draw(&sieve->leaves, random, picks, count, (Drawn){0});
    for (Pick *pick = picks; pick < picks + count; pick++) {
        pick->slot = (u32)MIN(pick->slot, (ring->capacity - 1) / FAN);
        prefetch(&sieve->shown[pick->slot]);
        if (shared) prefetch(shared[pick->slot].mass), prefetch(shared[pick->slot].tag);
    }
    for (Pick *pick = picks; pick < picks + count; pick++) {
        Node node;
        read_leaf(sieve, pick->slot, &node);
        u32 leaf = pick->slot, child = child_under(&node, (u32)random_bits(random));
        *pick = (Pick){leaf * FAN + child, shared ? shared[leaf].tag[child] : 0, node.mass[child]};
        if (!(pick->mass > 0)) make_stale(sieve, leaf); /* by rounding, or its rows have changed */
    }
}

/* Whatever its window, until the slot gets a new row or the log of edits names it. */
static inline bool is_useless(const Sieve *sieve, u64 slot) {
    Row *row = row_at(sieve->ring, slot);
    u64 id = LOAD(row->stamp, acquire); /* pairs with slot_publish */
    if (!is_id(id)) return !(id & BUSY);
    if (!came_since(sieve->ring, id, sieve->floor)) return true;
    return sieve->filter && (!is_step(sieve->ring, row) || fails_until_edited(sieve->filter, row, id));
}

/* Rows that lie side by side cost far less to look at than to pick. */
static u64 hide_useless_slots(Sieve *sieve, u64 slot) {
    const Ring *ring = sieve->ring;
    u64 count = 0;
    for (int way = -1; way <= 1 && (count || way < 0); way += 2)
        for (u64 at = slot + (way > 0); at < ring->capacity && count < MOST_NEIGHBOURS; at += (u64)way, count++) {
            u64 ahead = at + (u64)(way * SLOTS_AHEAD);
            if (sieve->filter && ahead < ring->capacity) prefetch_terms(sieve->filter, ahead);
            if (!is_shown(sieve, (u32)at) || !is_useless(sieve, at)) break;
            set_shown(sieve, at, false);
        }
    return count;
}

static u64 hide_off_stride(Sieve *sieve, u64 start) {
    const Ring *ring = sieve->ring;
    u64 count = 0;
    for (int forwards = 0; forwards < 2; forwards++) {
        LinkValues links;
        for (u64 id = start, next, end = count + MOST_NEIGHBOURS; count < end; id = next, count++) {
            if (!read_links(row_of(ring, id), id, &links) || is_on_stride(links.step, sieve->window->stride)) break;
            set_shown(sieve, slot_of(ring, id), false);
            next = forwards ? successor_in(links.next) : links.previous;
            if ((forwards ? next <= id : next >= id) || !is_shown(sieve, (u32)slot_of(ring, next))) break;
        }
    }
    return count;
}

/* Up to so many steps of its episode before `*first`, which moves to the earliest. Returns how many. */
static u64 hide_before(Sieve *sieve, u64 *first, u64 most) {
    LinkValues links;
    u64 count = 0;
    for (u64 id = *first; read_links(row_of(sieve->ring, id), id, &links); id = links.previous) {
        set_shown(sieve, slot_of(sieve->ring, *first = id), false);
        if (count++ == most || !(links.step & VALUE_BITS) || links.previous >= id) break;
    }
    return count;
}

static void put_aside(Sieve *sieve, u32 slot) {
    if (!is_shown(sieve, slot)) return;
    sieve->has_failed |= !APPEND(sieve->aside, slot);
    set_shown(sieve, slot, false);
}

u64 sieve_reject(Sieve *sieve, u32 slot, const Walk *walk) {
    const Ring *ring = sieve->ring;
    u64 work = 0;
    if (slot >= ring->capacity || !is_shown(sieve, slot)) return 0;
    if (walk && (walk->verdict == EARLY || walk->verdict == NEVER)) {
        u64 first = walk->alike_from;
        work = set_stretch(sieve, first, walk->alike_to, false) + hide_before(sieve, &first, walk->alike_before);
        if (walk->verdict == EARLY) {
            sieve->has_failed |= !APPEND(sieve->early, (EarlyRows){first, walk->alike_to, walk->tip_is_last});
            sieve->has_new_early = true;
        }
    } else if (walk && walk->verdict == UNWRITTEN) { /* the windows on the way there need it too */
        for (size_t index = walk->anchor; index <= walk->sought; index++, work++)
            put_aside(sieve, (u32)slot_of(ring, walk->stops[index].id));
    } else if (!walk && !(work = hide_useless_slots(sieve, slot)) && ring->episodic) {
        work = hide_off_stride(sieve, LOAD(row_at(ring, slot)->stamp, relaxed)); /* which it checks */
    }
    put_aside(sieve, slot);
    return work;
}
