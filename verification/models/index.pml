/* The lock, its takeover, the dirty bits and the fold (lock.c, dirty.c, index.c, tree.c, reap.c).
 *
 * Writer 2 replaces the rows of two slots in one call. Each is under a dirty word of its own, below one upper word.
 * Learner 3 updates a priority, and learners 4 and 6 fold, and may give up the lock between the slots. Two of 2, 3 and
 * 4 run beside 6 and may die, in the casts at the end. The tree is two leaves and their sum. A row is its priority
 * word, 4 * tag + priority, and is published in one step. */
#define CAPACITY 2
#include "common.inc"

mtype = {
    LOCK_SWAP,       /* one_holder: the comparison in take_from's swap */
    OWNER_PROBE,     /* one_holder: is_alive, before a takeover */
    TAKEOVER,        /* no_hang: a dead owner's lock is taken */
    TIMED_NAP,       /* no_hang: a nap ends without a post */
    REBUILD,         /* whole_tree: a takeover marks every slot */
    MARK_UPWARDS,    /* no_lost_row, cast 4: dirty_mark sets the lower level first */
    CLEAR_FIRST,     /* no_lost_row, cast 4: drain clears a bit before its row is read */
    LEAVE_MARKS,     /* no_lost_row, cast 4: drain_word leads again to the marks that it has left */
    EACH_PIECE,      /* whole_tree: each piece of a fold refreshes the sums */
    BEGIN_AGAIN,     /* whole_tree: lock_and_fold begins again after a rebuild */
    DROP_LAST,       /* no_lost_row, cast 3: finish_call marks its rows before it drops its tickets */
    REAP_MARKS,      /* no_lost_row, cast 3: finish_write marks the slots of the tickets in hand */
    TAG              /* no_late_update, cast 2: write_priority compares the tag */
};
bit one_holder = 1, whole_tree = 1, no_lost_row = 1, no_late_update = 1;

byte row[CAPACITY], leaf[CAPACITY], sum;
bit lower[CAPACITY], shows_tickets;
byte upper, working;
byte lock_owner, rebuilds;
bit lock_wanted, semaphore;
byte promised; /* not in the C: the rows that a fold from now on must find */

#define MASS(word) ((word) & 3)

inline mark_lower(slots) {
    if
    :: d_step { slots == 3 -> lower[0] = 1 }
        lower[1] = 1
    :: d_step { slots != 3 -> lower[slots - 1] = 1 }
    fi
}

/* `slots` has a bit for each. */
inline dirty_mark(slots) {
    if
    :: KEEPS(MARK_UPWARDS) -> mark_lower(slots);
        if
        :: (upper & slots) != slots -> upper = upper | slots
        :: else
        fi
    :: d_step { !KEEPS(MARK_UPWARDS) -> upper = upper | slots }
        mark_lower(slots)
    fi
}

proctype writer(byte me) {
    {
        d_step { shows_tickets = 1; working = 1; row[0] = 4 + 2 }
        d_step { working = 2; row[1] = 4 + 2; shows_tickets = KEEPS(DROP_LAST) }
        dirty_mark(3);
        shows_tickets = 0;
        d_step { working = 0; promised = 3 }
    } unless { !alive[me] }
}

/* finish_write, which ring.pml shows dying too. `working` is 1 + a slot, and so that slot's bit. */
proctype heir() {
end:
    !alive[2] && working;
    dirty_mark(working);
    if
    :: shows_tickets && KEEPS(REAP_MARKS) -> dirty_mark(3)
    :: else
    fi;
    d_step { shows_tickets = 0; working = 0; promised = (row[0] >= 4) | (row[1] >= 4) << 1 }
}

inline lock_acquire(begins_fold) {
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
                lock_owner = me; owed = (begins_fold -> promised : owed)
               }
                break
            :: d_step { lock_owner != seen && KEEPS(LOCK_SWAP) -> seen = 0 }
            fi
        fi
    od;
    if
    :: d_step { seen && KEEPS(REBUILD) -> seen = 0; rebuilds++ }
        dirty_mark(3)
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

#define IS_MARKED(slot) (bits >> slot & 1 && lower[slot])
inline drain(slot) {
    if
    :: d_step {
        IS_MARKED(slot) && !has_stopped && slot >= next_slot -> lower[slot] = !KEEPS(CLEAR_FIRST); changed = 1
       }
        seen = row[slot];
        atomic {
            leaf[slot] = seen; seen = 0; next_slot = slot + 1;
            if
            :: slot == 0 && may_pause -> has_stopped = 1
            :: skip
            fi;
            lower[slot] = lower[slot] && KEEPS(CLEAR_FIRST)
        }
    :: d_step { IS_MARKED(slot) && (has_stopped || slot < next_slot) -> left = left | KEEPS(LEAVE_MARKS) << slot }
    :: !IS_MARKED(slot)
    fi
}

#define FORGET_PIECE seen = 0; bits = 0; left = 0; changed = 0
#define FORGET FORGET_PIECE; owed = 0; next_slot = 0; rebuilds_seen = 0; has_stopped = 0
#define IS_INDEXED(slot) (!(owed >> slot & 1) || leaf[slot] == row[slot])

/* index_enter until it has finished, and a draw. It must find what was promised when its first piece began. */
proctype folder(byte me; bit may_pause) {
    byte seen, bits, left, owed, next_slot, rebuilds_seen;
    bit changed, has_stopped;
    {
        do
        :: lock_acquire(!has_stopped);
            d_step {
                next_slot = (rebuilds != rebuilds_seen && KEEPS(BEGIN_AGAIN) -> 0 : next_slot);
                rebuilds_seen = rebuilds; has_stopped = 0;
                bits = upper; upper = 0
            }
            drain(0);
            drain(1);
            d_step {
                upper = upper | left;
                sum = (changed && (!has_stopped || KEEPS(EACH_PIECE)) -> MASS(leaf[0]) + MASS(leaf[1]) : sum);
                FORGET_PIECE;
                if
                :: !has_stopped ->
                    PROMISE(whole_tree, sum == MASS(leaf[0]) + MASS(leaf[1]) && (row[0] >= 4 || leaf[0] == row[0]));
                    PROMISE(no_lost_row, IS_INDEXED(0) && IS_INDEXED(1));
                    FORGET
                :: else
                fi
            }
            lock_release();
            alive[me] = alive[me] && has_stopped
        od
    } unless { d_step { !alive[me] -> FORGET } }
}

/* index_update, for the row that slot 0 starts with. */
proctype updater(byte me) {
    byte seen, owed;
    {
        lock_acquire(false);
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
    byte victims = 28;
    atomic {
        row[0] = 1; leaf[0] = 1; sum = 1;
        /* Slot 0's row was marked just before. */
        lower[0] = 1; upper = 1;
        if
        :: PLAYS(1) -> alive[3] = 1; alive[4] = 1; run updater(3); run folder(4, 1); run folder(6, 1)
        :: PLAYS(2) -> alive[2] = 1; alive[3] = 1; run writer(2); run heir(); run updater(3); run folder(6, 1)
        :: PLAYS(3) -> alive[2] = 1; alive[4] = 1; run writer(2); run heir(); run folder(4, 0); run folder(6, 0)
        :: PLAYS(4) -> alive[2] = 1; alive[4] = 1; run writer(2); run folder(4, 0); run folder(6, 1); victims = 16
        fi;
        alive[6] = 1
    }
    kill_any(victims, 2)
}
