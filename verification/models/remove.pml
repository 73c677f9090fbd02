/* Removing rows, and counting them (remove.c, removals.h, slot.h).
 *
 * Writer 2 laps two full slots while removers 4 and 5 each remove up to two rows, and either or both may die. The
 * writer stays alive, and its count is one word: ring.pml takes that apart. */
#define CAPACITY 2
#include "common.inc"

mtype = {
    INTENT_FIRST,    /* exact_count: remove_row names its row before it swaps */
    WRITER_COUNTS,   /* exact_count: count_removal, in slot_take */
    HEIR_COUNTS,     /* exact_count: count_removal, in enter */
    PARITY,          /* exact_count: ODD, in removed_stamp */
    COUNT_FIRST,     /* exact_count: count_removal reads the count, and then the row in doubt */
    IN_DOUBT,        /* exact_count: steps_removed adds the removal that is not counted yet */
    LOCK,            /* exact_count: remove_steps holds the lock */
    SWAP,            /* only_its_row: the comparison in remove_row's swap */
    EVEN_SO,         /* writer_keeps_slot: the second try, in slot_take_even_so */
    OWN_STAMP        /* stays_removed: a removed row's stamp is no id */
};
bit exact_count = 1, only_its_row = 1, writer_keeps_slot = 1, stays_removed = 1;

#define REMOVED 32
#define ODD 64
byte stamp[CAPACITY], steps, removed, removing, lock_owner;
byte gone; /* not in the C: the ids whose removal has been swapped in */

#define IS_ROW(word) ((word) > 0 && (word) < REMOVED)
#define IS_REMOVED(word) ((word) & (BUSY | REMOVED)) == REMOVED
#define REMOVED_STAMP(id, count) (REMOVED | (KEEPS(PARITY) && (count) & 1 -> ODD : 0) | (id))

inline count_removal() {
    if
    :: d_step { KEEPS(COUNT_FIRST) -> count = removed }
        doubt = removing
    :: d_step { !KEEPS(COUNT_FIRST) -> doubt = removing }
        count = removed
    fi;
    d_step {
        removed = (seen == REMOVED_STAMP(doubt, count + 1) && removed == count -> count + 1 : removed);
        count = 0; doubt = 0
    }
}

inline slot_take() {
    if
    :: IS_REMOVED(seen) && KEEPS(WRITER_COUNTS) -> count_removal()
    :: else
    fi;
    d_step {
        took = stamp[SLOT(id)] == seen;
        stamp[SLOT(id)] = (took -> BUSY | 2 : stamp[SLOT(id)])
    }
}

proctype writer() {
    byte id = 2 * CAPACITY, seen, count, doubt;
    bit took;
    do
    :: d_step { id < 3 * CAPACITY -> seen = stamp[SLOT(id)] }
        slot_take();
        if
        :: d_step { !took && KEEPS(EVEN_SO) -> seen = stamp[SLOT(id)] }
            slot_take()
        :: took || !KEEPS(EVEN_SO)
        fi;
        d_step { PROMISE(writer_keeps_slot, took); steps = steps + (took && !IS_ROW(seen)); seen = 0 }
        d_step { stamp[SLOT(id)] = (took -> id : stamp[SLOT(id)]); took = 0; id++ }
    :: id == 3 * CAPACITY -> break
    od
}

/* remove_steps. The lock is one step here: index.pml shows that it has one live holder. */
proctype remover(byte me; byte first; byte second) {
    byte id, seen, count, doubt;
    {
        d_step { !alive[lock_owner] -> lock_owner = (KEEPS(LOCK) -> me : 0) }
        if
        :: d_step { KEEPS(HEIR_COUNTS) -> seen = stamp[SLOT(removing)] }
            count_removal()
        :: !KEEPS(HEIR_COUNTS)
        fi;
        do
        :: d_step { first -> id = (stamp[SLOT(first)] == first -> first : 0); first = second; second = 0; seen = 0 }
            if
            :: d_step { id -> count = removed + 1; removing = (KEEPS(INTENT_FIRST) -> id : removing) }
                if
                :: d_step {
                    stamp[SLOT(id)] == id || !KEEPS(SWAP) ->
                    PROMISE(only_its_row, stamp[SLOT(id)] == id);
                    stamp[SLOT(id)] = (KEEPS(OWN_STAMP) -> REMOVED_STAMP(id, count) : id); gone = gone | 1 << id
                   }
                    d_step { removed = count; removing = id; id = 0; count = 0 }
                :: d_step { stamp[SLOT(id)] != id && KEEPS(SWAP) -> id = 0; count = 0 }
                fi
            :: !id
            fi
        :: d_step { !first -> lock_owner = 0; alive[me] = 0 }
        od
    } unless { d_step { !alive[me] -> id = 0; seen = 0; count = 0; doubt = 0; first = 0; second = 0 } }
}

/* steps_stored, and `holds`. */
#define DOUBTED (KEEPS(IN_DOUBT) && removing && stamp[SLOT(removing)] == REMOVED_STAMP(removing, removed + 1))
#define IS_BACK(slot) (IS_ROW(stamp[slot]) && gone >> stamp[slot] & 1)

/* Looks at every state, and changes none. The count is exact even in the middle of a removal. */
proctype observer() {
end:
    do
    :: d_step {
        PROMISE(stays_removed, !IS_BACK(0) && !IS_BACK(1));
        PROMISE(exact_count, (stamp[0] | stamp[1]) & BUSY || steps - removed - DOUBTED == IS_ROW(stamp[0]) + IS_ROW(stamp[1]))
       }
    od
}

init {
    atomic {
        stamp[0] = 2; stamp[1] = 3; steps = 2; alive[4] = 1; alive[5] = 1;
        run writer(); run remover(4, 2, 4); run remover(5, 3, 2); run observer()
    }
    kill_any(48, 2)
}
