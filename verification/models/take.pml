/* Taking, and back-pressure, in a flat ring (take.c, room.c, tickets.h, write.c, reap.c).
 *
 * Writers 2 and 3 and takers 4 and 5 share two slots, in the casts at the end. Writer 2 and taker 4 may die, and heir 6
 * may clear up after the writer. A row's header and fields are written in one step: ring.pml takes them apart. */
#define CAPACITY 2
#include "common.inc"

mtype = {
    TAG,             /* taken_once, cast 6: set_mark compares the tag */
    STILL_THERE,     /* no_torn_row, cast 6: still_holds, and steps of 0 for a row that went; either would do */
    LOCK,            /* all_or_none, cast 2: take_mark holds the lock */
    LOOK_FIRST,      /* all_or_none, cast 2: take_mark looks for marks before it sets any */
    MARK_FIRST,      /* all_or_none, cast 2: take_mark reads the mark, and then the stamp */
    GONE_IS_TAKEN,   /* all_or_none, cast 2: under back-pressure, a row that is gone is contested */
    PROTECTED,       /* no_untaken_evicted, cast 3: is_protected, in claim */
    NEEDED,          /* room_suffices, cast 3: is_needed, in is_free */
    RESERVED,        /* room_suffices, cast 3: may_come, in is_free */
    EMPTY_FIRST,     /* room_suffices, cast 4: slot_vacate, in empty_if_dead */
    SPOKEN_FOR,      /* room_suffices, cast 5: is_spoken_for, in claim */
    HEAD_SWAP,       /* room_suffices, cast 3: the comparison in find_room's swap */
    EXPECT,          /* no_row_left, cast 2: tickets_expect, before the head is moved */
    STAMP_AGAIN,     /* no_row_left, cast 2: stamp_under reads the stamp again after tickets_settled */
    MAY_COME,        /* no_row_left, cast 2: examine keeps a ticket whose row may come */
    KEEP_FOUND,      /* no_row_left, cast 4: examine keeps a ticket whose row it found */
    OLDER_ROW,       /* no_row_left, cast 7: examine accepts a row that has outlived its lap */
    STARVED,         /* no_deadlock, cast 4: search_once looks on if a taker has found too little */
    DEAD_SETTLED,    /* no_deadlock, cast 3: is_alive, in tickets_settled */
    DEAD_FREE,       /* no_deadlock, cast 4: is_alive, in empty_if_dead */
    HEIR_DROPS       /* no_deadlock, cast 3: tickets_drop, in finish_write */
};
bit taken_once = 1, no_torn_row = 1, all_or_none = 1, no_untaken_evicted = 1, room_suffices = 1, no_row_left = 1;
bit no_deadlock = 1;

#define TAKEN 128
#define BIT(place) (1 << (place))
#define HAS(set, place) ((set) >> (place) & 1)
bit back_pressure;
byte least = 1; /* that a taker waits for. It wants as many as the ring holds. */
byte head = CAPACITY, starved_at, lock_owner;
byte stamp[CAPACITY], hits[CAPACITY], value[CAPACITY]; /* the tag in `hits` is the id, and so is the value */
byte holder[2], tickets_from[2];

/* Not in the C. */
short taken; /* the ids that a taker has won */

/* Waiting is polling. A poll that fails with nothing changed since it began would fail again, so there it sleeps. */
byte present, undisturbed, asleep;
#define CHANGE undisturbed = 0; asleep = 0
#define BEGIN_POLL undisturbed = undisturbed | BIT(me)
#define END_POLL undisturbed = undisturbed & ~BIT(me)
#define FAIL_POLL asleep = asleep | undisturbed & BIT(me); END_POLL
#define IS_AWAKE !HAS(asleep, me)

#define IS_LIVE(word) ((word) & BUSY && alive[NUMBER(word)])
#define HAS_COME(word, ticket) (IS_ID(word) && (word) >= (ticket))
#define MAY_YET_COME(ticket) (!HAS_COME(seen, ticket) && (ticket) >= settled)
#define IS_EMPTYING(ticket) (stamp[SLOT(ticket)] == (BUSY | me))
#define IS_OTHERS(seat) (holder[seat] && holder[seat] != me) /* else it shows no tickets from now on */
#define LOWERED(seat) \
    (tickets_from[seat] && tickets_from[seat] < settled && (alive[holder[seat]] || !KEEPS(DEAD_SETTLED)) \
     -> tickets_from[seat] : settled)

/* The first read of the stamp, whose value is dropped, shares a step with that of the head. */
inline stamp_under(asked) {
    if
    :: d_step { !IS_EMPTYING(asked) && (HAS_COME(stamp[SLOT(asked)], asked) || settled) -> seen = stamp[SLOT(asked)] }
    :: d_step {
        !IS_EMPTYING(asked) && !HAS_COME(stamp[SLOT(asked)], asked) && !settled ->
        seen = (KEEPS(STAMP_AGAIN) -> 0 : stamp[SLOT(asked)]); settled = head
       }
        if
        :: d_step { IS_OTHERS(0) && IS_OTHERS(1) -> settled = LOWERED(0) }
            settled = LOWERED(1)
        :: d_step { !(IS_OTHERS(0) && IS_OTHERS(1)) -> settled = LOWERED(0); settled = LOWERED(1) }
        fi;
        seen = (KEEPS(STAMP_AGAIN) -> stamp[SLOT(asked)] : seen)
    fi
}

#define NEXT_TICKET seen = 0; ticket++
#define FORGET_ROOM first = 0; stop = 0; ticket = 0; free = 0; settled = 0; seen = 0; looks_on = 0
#define IS_FREE \
    (!(MAY_YET_COME(ticket - CAPACITY) && KEEPS(RESERVED)) && \
     (IS_ID(seen) -> hits[SLOT(ticket)] & TAKEN || !KEEPS(NEEDED) : !seen || IS_DEAD && !KEEPS(EMPTY_FIRST)))
#define IS_DEAD (seen & BUSY && !IS_LIVE(seen) && KEEPS(DEAD_FREE))
#define MUST_EMPTY (IS_DEAD && KEEPS(EMPTY_FIRST) && !MAY_YET_COME(ticket - CAPACITY) && stamp[SLOT(ticket)] == seen)

/* search_once and find_room. It leaves the tickets from `ticket` up to `stop`. */
inline reserve_room() {
    do
    :: d_step { IS_AWAKE -> BEGIN_POLL; first = head; ticket = head }
        looks_on = starved_at == first && KEEPS(STARVED);
        do
        :: d_step { IS_EMPTYING(ticket) -> stamp[SLOT(ticket)] = 0; CHANGE } /* and it looks at that slot again */
        :: stamp_under(ticket - CAPACITY);
            atomic {
                d_step {
                    if
                    :: IS_FREE -> free++; NEXT_TICKET
                    :: !IS_FREE && MUST_EMPTY -> stamp[SLOT(ticket)] = BUSY | me; seen = 0; CHANGE
                    :: else -> seen = 0; ticket = (looks_on -> ticket + 1 : first + CAPACITY)
                    fi
                }
                if
                :: free == rows -> stop = ticket; ticket = first; free = 0; looks_on = 0; END_POLL; break
                :: free < rows && ticket == first + CAPACITY -> FORGET_ROOM; FAIL_POLL; goto end
                :: else
                fi
            }
        od;
        atomic { tickets_from[SEAT(me)] = (KEEPS(EXPECT) -> first : 0); CHANGE }
        if
        :: d_step { head == first || !KEEPS(HEAD_SWAP) -> head = (stop > head -> stop : head); first = 0; CHANGE }
            break /* tickets_hold stores the same again */
        :: d_step { head != first && KEEPS(HEAD_SWAP) -> FORGET_ROOM }
            d_step { tickets_from[SEAT(me)] = 0; CHANGE }
        fi
    od
}
#define MAY_REPLACE (seen & BUSY -> !alive[NUMBER(seen)] : seen < ticket)
#define IS_PROTECTED (back_pressure && IS_ID(seen) && !(hits[SLOT(ticket)] & TAKEN) && KEEPS(PROTECTED))
#define IS_SPOKEN_FOR (settled && MAY_YET_COME(ticket - CAPACITY) && KEEPS(SPOKEN_FOR))

/* writer_add, so many times. It takes more tickets once a call, and then gives up as with NO_SLOT. */
proctype writer(byte me; byte calls; byte rows) {
    byte first, stop, ticket, free, settled, seen, left = rows;
    bit looks_on, took_more;
    {
        do
        :: calls && !back_pressure -> goto claim
        :: calls && back_pressure ->
end:        reserve_room();
claim:      do
            :: d_step {
                left && ticket < stop -> seen = stamp[SLOT(ticket)];
                tickets_from[SEAT(me)] = (KEEPS(EXPECT) || tickets_from[SEAT(me)] -> tickets_from[SEAT(me)] : ticket)
               }
                if
                :: MAY_REPLACE && !IS_PROTECTED && !IS_SPOKEN_FOR ->
                    if
                    :: d_step {
                        stamp[SLOT(ticket)] == seen ->
                        PROMISE(no_untaken_evicted, !back_pressure || !IS_ID(seen) || HAS(taken, seen));
                        stamp[SLOT(ticket)] = BUSY | me; seen = 0; CHANGE
                       }
                        d_step { hits[SLOT(ticket)] = ticket; value[SLOT(ticket)] = ticket }
                        d_step { stamp[SLOT(ticket)] = ticket; left--; NEXT_TICKET; CHANGE }
                    :: d_step { stamp[SLOT(ticket)] != seen -> NEXT_TICKET }
                    fi
                :: d_step { !(MAY_REPLACE && !IS_PROTECTED && !IS_SPOKEN_FOR) -> NEXT_TICKET }
                fi
            :: d_step { /* next_ticket */
                left && ticket == stop && !took_more ->
                PROMISE(room_suffices, !back_pressure);
                tickets_from[SEAT(me)] = (KEEPS(EXPECT) -> (stop -> stop : 1) : tickets_from[SEAT(me)]);
                took_more = 1; settled = 0; CHANGE
               }
                d_step { ticket = head; head = head + left; stop = head; CHANGE }
                d_step { tickets_from[SEAT(me)] = ticket; CHANGE }
            :: d_step { /* finish_call */
                !left || ticket == stop && took_more ->
                tickets_from[SEAT(me)] = 0; calls--; left = rows; took_more = 0; FORGET_ROOM; CHANGE
               }
                break
            od
        :: d_step { !calls -> holder[SEAT(me)] = 0; alive[me] = 0 }
        od
    } unless {
        d_step {
            !alive[me] -> present = present & ~BIT(me); CHANGE;
            calls = 0; left = 0; took_more = 0; FORGET_ROOM
        }
    }
}

/* inherit and finish_write. While it holds the seat, the dead writer's tickets count as a live one's. */
proctype heir(byte me) {
    byte slot;
end:
    d_step {
        holder[0] == 2 && !HAS(present, 2) -> holder[0] = me; alive[me] = 1; present = present | BIT(me); CHANGE
    }
    if
    :: d_step {
        stamp[0] == (BUSY | 2) || stamp[1] == (BUSY | 2) ->
        slot = stamp[1] == (BUSY | 2); stamp[slot] = BUSY | me; CHANGE
       }
        d_step { stamp[slot] = 0; slot = 0; CHANGE }
    :: stamp[0] != (BUSY | 2) && stamp[1] != (BUSY | 2)
    fi;
    /* `alive` stays set, as for the seat's next holder. */
    d_step { tickets_from[0] = (KEEPS(HEIR_DROPS) -> 0 : tickets_from[0]); present = present & ~BIT(me); CHANGE }
}

#define OLDEST (top < 2 * CAPACITY -> CAPACITY : top - CAPACITY)
#define FOUND ((found[0] > 0) + (found[1] > 0))
#define IS_CANDIDATE (IS_ID(seen) && (seen == ticket || seen < ticket && KEEPS(OLDER_ROW)))

inline skip_the_done() {
    do
    :: ticket < top && !HAS(pending, ticket) -> ticket++
    :: else -> break
    od
}

/* take_find, and examine. */
inline take_find() {
    atomic {
        d_step {
            IS_AWAKE -> BEGIN_POLL; top = head; ticket = OLDEST;
            pending = (pending | BIT(top) - BIT(next)) & -BIT(ticket); /* with the new tickets, less the lapped */
            skip_the_done();
            next = top
        }
        if
        :: ticket == top -> goto searched
        :: else
        fi
    }
    do
    :: stamp_under(ticket);
        atomic {
            d_step {
                pending = pending & ~BIT(ticket) | (MAY_YET_COME(ticket) && KEEPS(MAY_COME)) << ticket;
                if
                :: IS_CANDIDATE && !(hits[SLOT(ticket)] & TAKEN) ->
                    found[SLOT(ticket)] = seen; pending = pending | KEEPS(KEEP_FOUND) << ticket
                :: else
                fi;
                NEXT_TICKET;
                skip_the_done();
                settled = (ticket < top -> settled : 0)
            }
            if
            :: ticket == top -> break
            :: else
            fi
        }
    od
}

#define FORGET_FOUND found[0] = 0; found[1] = 0; slot = 0; torn = 0; contested = 0; is_marking = 0
#define IS_THERE (stamp[slot] == found[slot])
#define IS_MARKED (hits[slot] & TAKEN && KEEPS(LOOK_FIRST))
#define IS_GONE_CONTESTED (back_pressure && KEEPS(GONE_IS_TAKEN))
#define NEXT_FOUND slot = (!slot && found[1] -> 1 : CAPACITY)
#define FIRST_FOUND slot = (found[0] -> 0 : (found[1] -> 1 : CAPACITY))

inline next_look() {
    NEXT_FOUND;
    if
    :: contested -> FORGET_FOUND; is_marking = 1; contested = 1; slot = CAPACITY
    :: !contested && slot == CAPACITY -> is_marking = 1; FIRST_FOUND
    :: else
    fi
}

/* The lock is one step here: index.pml shows that it has one live holder. */
inline take_mark() {
    atomic { !alive[lock_owner] -> lock_owner = (KEEPS(LOCK) -> me : 0); FIRST_FOUND }
    do
    :: d_step { !is_marking && KEEPS(MARK_FIRST) -> contested = IS_MARKED }
        d_step { contested = (IS_THERE -> contested : IS_GONE_CONTESTED); next_look() }
    :: !is_marking && !KEEPS(MARK_FIRST) && IS_THERE -> d_step { contested = IS_MARKED; next_look() }
    :: d_step { !is_marking && !KEEPS(MARK_FIRST) && !IS_THERE -> contested = IS_GONE_CONTESTED; next_look() }
    :: d_step { /* set_mark */
        is_marking && slot < CAPACITY ->
        if
        :: hits[slot] == found[slot] || !KEEPS(TAG) && !(hits[slot] & TAKEN) ->
            PROMISE(taken_once, !HAS(taken, found[slot]));
            PROMISE(no_torn_row, !HAS(torn, slot));
            hits[slot] = hits[slot] | TAKEN; taken = taken | BIT(found[slot]); CHANGE
        :: else ->
            PROMISE(all_or_none, !back_pressure);
            PROMISE(no_torn_row, !HAS(torn, slot) || KEEPS(STILL_THERE))
        fi;
        found[slot] = 0; NEXT_FOUND
       }
    :: d_step {
        is_marking && slot == CAPACITY -> lock_owner = 0;
        alive[me] = alive[me] && (goes_on || contested); FORGET_FOUND
       }
        break
    od
}

/* Reader.take, once or for ever. */
proctype taker(byte me; bit goes_on) {
    short pending;
    byte next, top, ticket, settled, seen, slot, torn, found[CAPACITY];
    bit contested, is_marking;
    {
        goto end;
end:    take_find();
searched:
        atomic {
            if
            :: FOUND < CAPACITY && back_pressure && starved_at != top -> starved_at = top; CHANGE
            :: else
            fi;
            top = 0; ticket = 0;
            if
            :: FOUND < least -> FORGET_FOUND; FAIL_POLL; goto end
            :: else -> FIRST_FOUND; END_POLL
            fi
        }
        do
        :: torn = torn | (value[slot] != found[slot]) << slot;
            atomic {
                if
                :: !IS_THERE && KEEPS(STILL_THERE) ->
                    found[slot] = 0; torn = torn & ~BIT(slot); contested = back_pressure
                :: else
                fi;
                NEXT_FOUND;
                if
                :: contested || !FOUND -> FORGET_FOUND; goto end
                :: !contested && FOUND && slot == CAPACITY -> break
                :: else
                fi
            }
        od;
        take_mark();
        goto end
    } unless {
        d_step {
            !alive[me] -> present = present & ~BIT(me); CHANGE;
            pending = 0; next = 0; top = 0; ticket = 0; settled = 0; seen = 0; FORGET_FOUND
        }
    }
}

#define IS_UNTAKEN(slot) (IS_ID(stamp[slot]) && !HAS(taken, stamp[slot]))
#define WRITERS (BIT(2) | BIT(3))
#define TAKERS (BIT(4) | BIT(5))
/* Looks whenever all are asleep, and changes nothing. */
proctype observer() {
end:
    do
    :: d_step {
        asleep == present && present & TAKERS ->
        PROMISE(no_row_left, IS_UNTAKEN(0) + IS_UNTAKEN(1) < least);
        PROMISE(no_deadlock, !(present & WRITERS))
       }
    od
}

inline start_writer(number, calls, rows) {
    alive[number] = 1; present = present | BIT(number); holder[SEAT(number)] = number; run writer(number, calls, rows)
}

inline start_taker(number, goes_on) { alive[number] = 1; present = present | BIT(number); run taker(number, goes_on) }

inline fill_ring() { stamp[0] = 2; hits[0] = 2; value[0] = 2; stamp[1] = 3; hits[1] = 3; value[1] = 3; head = 4 }

init {
    byte deaths = 1;
    atomic {
        back_pressure = 1;
        if
        :: PLAYS(1) -> fill_ring(); start_writer(2, 1, 1); start_writer(3, 1, 1); start_taker(4, 0); start_taker(5, 0)
        :: PLAYS(2) -> fill_ring(); start_writer(2, 1, 1); start_taker(4, 1); start_taker(5, 1); deaths = 2
        :: PLAYS(3) -> start_writer(2, 1, 2); start_writer(3, 1, 1); start_taker(5, 1)
        :: PLAYS(4) -> start_writer(2, 1, 1); start_writer(3, 2, 1); start_taker(5, 1); least = 2
        :: PLAYS(5) -> start_writer(2, 1, 1); start_writer(3, 2, 1); start_taker(5, 1); deaths = 0
        :: PLAYS(6) -> back_pressure = 0; fill_ring(); start_writer(2, 1, 1); start_taker(4, 1); start_taker(5, 0)
        :: PLAYS(7) -> back_pressure = 0; start_writer(2, 1, 2); start_writer(3, 1, 1); start_taker(5, 1)
        fi;
        run heir(6); run observer()
    }
    kill_any(20, deaths)
}
