/* Dealing out the arena (budget.c, chunks.h, unfold.c).
 *
 * Writers 2 and 3 store rows of one chunk in an arena of two, and either may die. A reader copies a row's bytes. Each
 * row has a slot of its own, so only the budget evicts: ring.pml has the slots. A chunk's bytes are two halves. */
#define CAPACITY 2
#include "common.inc"

mtype = {
    SHOW_FIRST,    /* one_writer: move_head shows the chunks before it swaps */
    GO_PAST,       /* one_writer: past_other_writers */
    SWAP,          /* one_writer: the comparison in move_head's swap */
    EVICT,         /* not_torn: evict_owners */
    EVICT_FIRST,   /* not_torn: budget_take returns before stow_values */
    OWN,           /* not_torn: budget_give */
    DROP_LAST,     /* not_torn: budget_drop comes after slot_publish */
    VERIFY         /* not_torn: walk_still_holds, in unfold */
};
bit one_writer = 1, not_torn = 1;

#define IDS 6
byte head = CAPACITY, shown[2], owner[CAPACITY], left[CAPACITY], right[CAPACITY], place[IDS];
bit stored[IDS];
byte writing[2]; /* not in the C: 1 + the chunk that each writer has in hand */

#define OTHER (1 - SEAT(me))
#define IS_IN_THE_WAY (KEEPS(GO_PAST) && other && other < seen && SLOT(other) == SLOT(start))

proctype writer(byte me; byte id; byte last) {
    byte seen, start, other, loser;
    {
        do
        :: d_step { id <= last -> seen = head; start = seen }
            other = shown[OTHER];
            d_step { start = start + (IS_IN_THE_WAY && alive[5 - me]); other = 0 }
            shown[SEAT(me)] = (KEEPS(SHOW_FIRST) -> start : 0);
            if
            :: d_step {
                head == seen || !KEEPS(SWAP) ->
                head = start + 1; seen = 0; writing[SEAT(me)] = 1 + SLOT(start);
                PROMISE(one_writer, writing[0] != writing[1] || !alive[5 - me])
               }
                shown[SEAT(me)] = start;
                loser = (KEEPS(EVICT) -> owner[SLOT(start)] : 0);
                stored[loser] = (KEEPS(EVICT_FIRST) -> 0 : stored[loser]);
                left[SLOT(start)] = id;
                right[SLOT(start)] = id;
                d_step { stored[loser] = 0; loser = 0; owner[SLOT(start)] = (KEEPS(OWN) -> id : 0) }
                d_step { shown[SEAT(me)] = (KEEPS(DROP_LAST) -> start : 0); writing[SEAT(me)] = 0 }
                d_step { place[id] = SLOT(start); stored[id] = 1 }
                d_step { shown[SEAT(me)] = 0; start = 0; id++ }
            :: d_step { head != seen && KEEPS(SWAP) -> shown[SEAT(me)] = 0; seen = 0; start = 0 }
            fi
        :: id > last -> break
        od
    } unless { d_step { !alive[me] -> seen = 0; start = 0; other = 0; loser = 0; id = 0 } }
}

proctype reader() {
    byte id, first, second;
    select (id : 1 .. IDS - 1);
end:
    stored[id];
    first = left[place[id]];
    second = right[place[id]];
    d_step { PROMISE(not_torn, !stored[id] && KEEPS(VERIFY) || first == id && second == id) }
}

init {
    atomic { alive[2] = 1; alive[3] = 1; run writer(2, 1, 3); run writer(3, 4, 5); run reader() }
    kill_any(12, 1)
}
