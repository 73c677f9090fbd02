/* The log of edits, and a reader that hides the rows which fail its filter (edits.c, sieve.c).
 *
 * Editors 2 and 3 make the rows of three slots pass, one after another, and may die.
 * A reaper may then end what was begun. The log has room for two entries.
 * The reader makes pass after pass, and in each it may test and hide any rows. */
#define CAPACITY 3
#include "common.inc"

mtype = {
    LOG_FIRST,       /* no_row_hidden: edits_begin comes before the edit */
    HEARS_AGAIN,     /* no_row_hidden: edits_since goes on from `done`, and not from `begun` */
    DONE_FIRST,      /* no_row_hidden: edits_since reads `done` before it looks for news */
    OVERRUN,         /* no_row_hidden: edits_since reads `begun` again after the entries */
    OWNER_AGAIN      /* no_row_hidden: edits_end_for_the_dead reads the owner again after `begun` */
};
bit no_row_hidden = 1;

#define ROOM 2
byte passes, begun, done, latest, entries[ROOM], lock_owner;

inline log_slot() {
    d_step { first = begun; begun++ }
    entries[first % ROOM] = slot;
    d_step { latest = first + 1; first = 0 }
}

/* The lock is one step here: index.pml shows that it has one live holder. */
proctype editor(byte me; byte slot; byte last) {
    byte first;
    {
        do
        :: d_step { slot <= last && !alive[lock_owner] -> lock_owner = me }
            done = begun; /* after a takeover; otherwise it changes nothing */
            if
            :: KEEPS(LOG_FIRST) -> log_slot(); passes = passes | 1 << slot
            :: !KEEPS(LOG_FIRST) -> passes = passes | 1 << slot; log_slot()
            fi;
            done = begun;
            d_step { lock_owner = 0; slot++ }
        :: d_step { slot > last -> alive[me] = 0 }
        od
    } unless { d_step { !alive[me] -> first = 0; slot = 0; last = 0 } }
}

proctype reaper() {
    byte seen, owner, last;
    seen = done;
end:
    d_step { lock_owner && !alive[lock_owner] -> owner = lock_owner }
    last = begun;
    if
    :: lock_owner == owner || !KEEPS(OWNER_AGAIN) -> d_step { done = (done == seen -> last : done); seen = 0; last = 0 }
    :: else
    fi
}

proctype reader() {
    byte concealed, heard, first, at, stop, due;
end:
    do
    :: d_step { due = passes; first = heard; heard = (KEEPS(HEARS_AGAIN) -> done : begun) } /* sieve_begin_pass */
        if
        :: latest > first ->
            d_step {
                stop = begun; at = (stop - first > ROOM -> stop : first);
                concealed = (stop - first > ROOM -> 0 : concealed)
            }
            do
            :: d_step { at < stop -> concealed = concealed & ~(1 << entries[at % ROOM]); at++ }
            :: at == stop -> break
            od;
            concealed = (begun - first > ROOM && KEEPS(OVERRUN) -> 0 : concealed)
        :: else
        fi;
        d_step {
            PROMISE(no_row_hidden, !(concealed & due));
            heard = (KEEPS(DONE_FIRST) -> heard : done); due = 0; first = 0; at = 0; stop = 0
        }
        concealed = concealed | 7 & ~passes /* sieve_reject */
    od
}

init {
    atomic { alive[2] = 1; alive[3] = 1; run editor(2, 0, 0); run editor(3, 1, 2); run reader(); run reaper() }
    kill_any(12, 2)
}
