/* The lock, its takeover, the dirty bits and the fold (lock.c, dirty.c, index.c, tree.c).
 *
 * Writer 2 replaces the rows of two slots, each under a dirty word of its own, below one upper word. Learner 3
 * updates a priority, and learners 4 and 6 fold. Any two of 2, 3 and 4 run beside 6, and both may die. The tree is
 * two leaves and their sum. A row is its priority word, 4 * tag + priority, and is published in one step. */
#define CAPACITY 2
#include "common.inc"

mtype = {
    LOCK_SWAP,       /* one_holder: the comparison in take_from's swap */
    OWNER_PROBE,     /* one_holder: is_alive, before a takeover */
    TAKEOVER,        /* no_hang: a dead owner's lock is taken */
    TIMED_NAP,       /* no_hang: a nap ends without a post */
    REBUILD,         /* whole_tree: a takeover marks every slot */
    MARK_UPWARDS,    /* no_lost_row: dirty_mark sets the lower level first */
    CLEAR_FIRST,     /* no_lost_row: drain clears a bit before its row is read */
    REAP_MARKS,      /* no_lost_row: settle marks every slot */
    TAG              /* no_late_update: write_priority compares the tag */
};
bit one_holder = 1, whole_tree = 1, no_lost_row = 1, no_late_update = 1;

byte row[CAPACITY], leaf[CAPACITY], sum;
bit lower[CAPACITY], working;
byte upper;
byte lock_owner;
bit lock_wanted, semaphore;
byte promised; /* not in the C: the rows that a fold from now on must find */

#define MASS(word) ((word) & 3)

inline dirty_mark(slot) {
    if
    :: d_step { KEEPS(MARK_UPWARDS) -> lower[slot] = 1 }
        if
        :: !(upper >> slot & 1) -> upper = upper | 1 << slot
        :: else
        fi
    :: d_step { !KEEPS(MARK_UPWARDS) -> upper = upper | 1 << slot }
        lower[slot] = 1
    fi
}

inline mark_all() {
    lower[0] = 1;
    lower[1] = 1;
    if
    :: upper != 3 -> upper = 3
    :: else
    fi
}

proctype writer(byte me) {
    byte slot;
    {
        do
        :: d_step { slot < CAPACITY -> working = 1; row[slot] = 4 + 2 }
            dirty_mark(slot);
            d_step { working = 0; promised = promised | 1 << slot; slot++ }
        :: slot == CAPACITY -> break
        od
    } unless { d_step { !alive[me] -> slot = 0 } }
}

/* settle, which ring.pml shows dying too. */
proctype heir() {
end:
    !alive[2] && working;
    if
    :: KEEPS(REAP_MARKS) -> mark_all()
    :: else
    fi;
    d_step { working = 0; promised = (row[0] >= 4) | (row[1] >= 4) << 1 }
}

inline lock_acquire() {
    do
    :: if
        :: !lock_owner /* a spin that sees it free */
        :: d_step { lock_owner -> lock_wanted = 1 }
            seen = lock_owner
        fi;
        if
        :: seen && (alive[seen] && KEEPS(OWNER_PROBE) || !KEEPS(TAKEOVER)) ->
            /* A nap that times out and finds nothing changed is no step at all. */
            d_step {
                semaphore || KEEPS(TIMED_NAP) && (lock_owner != seen || !alive[seen] && KEEPS(TAKEOVER)) ->
                semaphore = 0; seen = 0
            }
        :: else ->
            if
            :: d_step {
                lock_owner == seen || !KEEPS(LOCK_SWAP) ->
                PROMISE(one_holder, !(lock_owner && alive[lock_owner]));
                lock_owner = me; owed = (me == 3 -> 0 : promised)
               }
                break
            :: d_step { lock_owner != seen && KEEPS(LOCK_SWAP) -> seen = 0 }
            fi
        fi
    od;
    if
    :: d_step { seen && KEEPS(REBUILD) -> seen = 0 }
        mark_all()
    :: d_step { !(seen && KEEPS(REBUILD)) -> seen = 0 }
    fi
}

inline lock_release() {
    lock_owner = 0;
    if
    :: d_step { lock_wanted -> lock_wanted = 0 }
        semaphore = 1
    :: !lock_wanted
    fi
}

inline drain(slot) {
    if
    :: d_step { bits >> slot & 1 && lower[slot] -> lower[slot] = !KEEPS(CLEAR_FIRST); changed = 1 }
        seen = row[slot];
        d_step { leaf[slot] = seen; seen = 0 }
        if
        :: !KEEPS(CLEAR_FIRST) -> lower[slot] = 0
        :: else
        fi
    :: !(bits >> slot & 1 && lower[slot])
    fi
}

#define FORGET seen = 0; bits = 0; owed = 0; changed = 0
#define IS_INDEXED(slot) (!(owed >> slot & 1) || leaf[slot] == row[slot])

/* index_enter, and a draw. */
proctype folder(byte me) {
    byte seen, bits, owed;
    bit changed;
    {
        lock_acquire();
        d_step { bits = upper; upper = 0 }
        drain(0);
        drain(1);
        d_step {
            sum = (changed -> MASS(leaf[0]) + MASS(leaf[1]) : sum);
            PROMISE(whole_tree, sum == MASS(leaf[0]) + MASS(leaf[1]));
            PROMISE(no_lost_row, IS_INDEXED(0) && IS_INDEXED(1));
            FORGET
        }
        lock_release();
        alive[me] = 0
    } unless { d_step { !alive[me] -> FORGET } }
}

/* index_update, for the row that slot 0 starts with. */
proctype updater(byte me) {
    byte seen, owed;
    {
        lock_acquire();
        if
        :: row[0] < 4 -> /* holds */
            seen = row[0];
            if
            :: d_step {
                (row[0] == seen && seen < 4 || !KEEPS(TAG)) ->
                PROMISE(no_late_update, row[0] < 4);
                row[0] = 3; seen = 0
               }
                leaf[0] = 3;
                sum = MASS(leaf[0]) + MASS(leaf[1])
            :: d_step { !(row[0] == seen && seen < 4 || !KEEPS(TAG)) -> seen = 0 }
            fi
        :: else
        fi;
        lock_release();
        alive[me] = 0
    } unless { d_step { !alive[me] -> seen = 0 } }
}

init {
    atomic {
        row[0] = 1; leaf[0] = 1; sum = 1;
        /* Slot 0's row was marked just before. */
        lower[0] = 1; upper = 1;
        if
        :: alive[3] = 1; alive[4] = 1; run updater(3); run folder(4)
        :: alive[2] = 1; alive[3] = 1; run writer(2); run heir(); run updater(3)
        :: alive[2] = 1; alive[4] = 1; run writer(2); run heir(); run folder(4)
        fi;
        alive[6] = 1; run folder(6)
    }
    kill_any(28, 2)
}
