/* A stream's links (write.c, stream.c, walk.c, reap.c), in a buffer with next_* values.
 *
 * Writer 2 stores two steps and a tail, for an episode that either ends or is cut. Writer 3 stores two steps
 * of another stream, in the same three slots. Writer 2 may die, and heir 4 may die or give up, for heir 6 to follow.
 * A reader relies on true_links, so it is tried without the heirs. Taking a slot, and an heir's
 * verified read of a header, are one step each here: ring.pml shows that they act as one. */
#define CAPACITY 3
#include "common.inc"

mtype = {
    HOP_STAMP,       /* one_stream: a hop to the successor is checked against its stamp */
    LAST_LOOK,       /* one_stream: walk_still_holds, after the copy */
    OPEN_SEAT,       /* true_links: is_open_under compares the seat */
    LINK_SWAP,       /* true_links: the comparison in stream_link's swap */
    CUT_SWAP,        /* true_links: the comparison in end_stream's swap */
    ALREADY_LAST,    /* true_cuts: stream_finish_link does not cut an episode that ended */
    FINISH_LINK,     /* no_lost_link: finish_write links the row that was published last */
    END_ABANDONED,   /* no_open_link: end_streams ends the dead writer's streams */
    HOLD_FIRST,      /* no_open_link: tickets_hold shows a ticket before its row is written */
    FIRST_OPEN,      /* no_open_link: begin_tickets sets oldest_open if there is none */
    OLDER_OPEN,      /* no_open_link: begin_tickets keeps it if there is one */
    SWEEP_FIRST      /* no_open_link: end_streams moves oldest_open only past what it has swept */
};
bit one_stream = 1, true_links = 1, true_cuts = 1, no_lost_link = 1, no_open_link = 1;

#define OPEN 128
#define LAST 64
#define CUT 32
#define TARGET(link) ((link) & 31)
#define TAIL 128
#define INDEX(step) ((step) & 127)
byte head = CAPACITY;
byte stamp[CAPACITY], next[CAPACITY], previous[CAPACITY], step[CAPACITY];
byte value[CAPACITY]; /* ten times the writer, plus the row's index */
byte holder = 2, working, tickets_to, oldest_open; /* of seat 0 */
bit ends; /* whether the environment ends writer 2's episode */

#define IS_OPEN_UNDER(link) ((link) & OPEN && (SEAT(link) == SEAT(me) || !KEEPS(OPEN_SEAT)))

inline stream_link(from, flags, target) {
    if
    :: from && stamp[SLOT(from)] == from ->
        link = next[SLOT(from)];
        d_step {
            if
            :: IS_OPEN_UNDER(link) && (next[SLOT(from)] == link || !KEEPS(LINK_SWAP)) ->
                next[SLOT(from)] = link & (LAST | CUT) | flags | target
            :: else
            fi;
            link = 0
        }
    :: else
    fi
}

inline finish_call() {
    if
    :: d_step { me == 2 -> oldest_open = newest; tickets_to = (KEEPS(HOLD_FIRST) -> tickets_to : head); working = 0 }
    :: me != 2
    fi
}

/* append and store_row, with a call for each step and for a cut. It gives up where the C would take another ticket.
 * Only an heir reads the seat, so stores to it that follow each other share a step, unless their order matters. */
proctype writer(byte me; byte rows) {
    byte index, id, newest, link;
    {
        do
        :: d_step { index < rows -> id = head; head++ }
            if
            :: d_step { me == 2 -> tickets_to = (KEEPS(HOLD_FIRST) -> id + 1 : tickets_to) }
                d_step {
                    oldest_open = ((oldest_open -> KEEPS(OLDER_OPEN) : !KEEPS(FIRST_OPEN)) -> oldest_open : id);
                    working = SLOT(id) + 1
                }
            :: me != 2
            fi;
            if
            :: d_step {
                (stamp[SLOT(id)] & BUSY -> !alive[NUMBER(stamp[SLOT(id)])] : stamp[SLOT(id)] < id) ->
                stamp[SLOT(id)] = BUSY | me
               }
            :: (stamp[SLOT(id)] & BUSY -> alive[NUMBER(stamp[SLOT(id)])] : stamp[SLOT(id)] > id) -> break
            fi;
            d_step {
                next[SLOT(id)] = OPEN | me | (me == 2 && index == 1 && ends -> LAST : 0);
                previous[SLOT(id)] = newest;
                step[SLOT(id)] = index | (index == 2 -> TAIL : 0);
                value[SLOT(id)] = 10 * me + index
            }
            stamp[SLOT(id)] = id;
            stream_link(newest, (index == 2 && !ends -> LAST | CUT : 0), id);
            atomic {
                newest = id; id = 0; index++;
                if
                :: index == 2 && ends /* the tail is in the same call */
                :: else -> finish_call()
                fi
            }
        :: index == rows -> break
        od;
        atomic { finish_call(); id = 0; newest = 0; index = 0 }
    } unless { d_step { !alive[me] -> id = 0; newest = 0; index = 0; link = 0 } }
}

#define FORGET id = 0; before = 0; flags = 0; link = 0
#define SCANS (KEEPS(END_ABANDONED) && oldest_open && oldest_open < tickets_to)
#define FIRST_TO_SEARCH (tickets_to - oldest_open > CAPACITY -> tickets_to - CAPACITY : oldest_open)
#define SCANNED SLOT(FIRST_TO_SEARCH)
#define IS_ABANDONED (IS_ID(stamp[SCANNED]) && IS_OPEN_UNDER(next[SCANNED]))
#define MOVE_ON oldest_open = FIRST_TO_SEARCH + 1
/* finish_write, and end_streams in pieces of one slot. */
proctype heir(byte me) {
    byte id, before, flags, link;
end:
    d_step { holder == me - 2 && !alive[me - 2] -> alive[me] = 1; holder = me }
    {
        if
        :: d_step { working && stamp[working - 1] == (BUSY | 2) -> stamp[working - 1] = 0 }
        :: d_step {
            working && IS_ID(stamp[working - 1]) && KEEPS(FINISH_LINK) ->
            id = stamp[working - 1]; before = previous[working - 1];
            flags = (step[working - 1] & TAIL -> LAST | CUT : 0)
           }
            flags = (next[SLOT(before)] & LAST && KEEPS(ALREADY_LAST) -> 0 : flags);
            stream_link(before, flags, id)
        :: !working || stamp[working - 1] != (BUSY | 2) && !(IS_ID(stamp[working - 1]) && KEEPS(FINISH_LINK))
        fi;

        atomic { working = 0; FORGET }
        do
        :: d_step { SCANS && !IS_ABANDONED -> MOVE_ON }
        :: d_step {
            SCANS && IS_ABANDONED ->
            id = stamp[SCANNED];
            before = (!(step[SCANNED] & TAIL) && INDEX(step[SCANNED]) -> previous[SCANNED] : 0);
            if
            :: !KEEPS(SWEEP_FIRST) -> MOVE_ON
            :: else
            fi
           }
            d_step {
                if
                :: before && (next[SLOT(before)] == id || !KEEPS(CUT_SWAP)) -> next[SLOT(before)] = LAST | CUT | id
                :: else
                fi;
                before = 0
            }
            stream_link(id, 0, 0);
            d_step { oldest_open = (KEEPS(SWEEP_FIRST) -> FIRST_TO_SEARCH + 1 : oldest_open); FORGET }
        :: d_step { !SCANS -> oldest_open = 0; tickets_to = 0; holder = 0; alive[me] = 0 }
        od
    } unless { d_step { !alive[me] -> FORGET } }
}

/* A transition: `visit` for a step and for its successor, the copy, and walk_still_holds. */
proctype reader() {
    byte id, successor, here;
    if
    :: d_step { IS_ID(stamp[0]) -> id = stamp[0] }
    :: d_step { IS_ID(stamp[1]) -> id = stamp[1] }
    :: skip -> goto done
    fi;
    d_step { successor = (next[SLOT(id)] & OPEN -> 0 : TARGET(next[SLOT(id)])); id = (successor -> id : 0) }
    if
    :: successor && stamp[SLOT(id)] == id
    :: else -> goto done
    fi;
    if
    :: stamp[SLOT(successor)] == successor || !KEEPS(HOP_STAMP)
    :: else -> goto done
    fi;
    here = value[SLOT(id)];
    here = value[SLOT(successor)] - here;
    if
    :: stamp[SLOT(id)] == id || !KEEPS(LAST_LOOK)
    :: else -> goto done
    fi;
    d_step {
        PROMISE(one_stream, stamp[SLOT(successor)] != successor && KEEPS(LAST_LOOK) && KEEPS(HOP_STAMP) || here == 1)
    }
done:
    atomic { id = 0; successor = 0; here = 0 }
}

#define IS_STORED(id) ((id) && stamp[SLOT(id)] == (id))
/* Looks at every state, and changes none. */
proctype observer() {
    byte slot, to;
end:
    do
    :: d_step {
        do
        :: slot < CAPACITY && IS_ID(stamp[slot]) ->
            to = (next[slot] & OPEN -> 0 : TARGET(next[slot]));
            PROMISE(true_links, !IS_STORED(to) || previous[SLOT(to)] == stamp[slot]);
            /* Nobody but writer 3 changes its links, and it neither cuts nor closes. */
            PROMISE(true_links, value[slot] < 30 || next[slot] == (OPEN | 3) || next[slot] == to && to > stamp[slot]);
            PROMISE(true_cuts, !(value[slot] == 21 && ends && next[slot] & CUT));
            if
            :: !holder && value[slot] < 30 ->
                PROMISE(no_open_link, !(next[slot] & OPEN));
                PROMISE(no_lost_link, !IS_STORED(previous[slot]) || TARGET(next[SLOT(previous[slot])]) == stamp[slot])
            :: else
            fi;
            slot++
        :: slot < CAPACITY && !IS_ID(stamp[slot]) -> slot++
        :: else -> break
        od;
        slot = 0; to = 0
       }
    od
}

init {
    atomic {
        alive[2] = 1; alive[3] = 1;
        run writer(2, 3); run writer(3, 2);
        if
        :: run reader()
        :: run heir(4); run heir(6); run observer(); ends = 1
        :: run heir(4); run heir(6); run observer(); ends = 0
        fi
    }
    kill_any(20, 2)
}
