/* A bell, and the loop of those who wait on it (bell.c, bell.h, sleeping.h, Waiter.listen).
 *
 * Waiter 4 needs one row and waiter 6 needs three, which is more than a bell is asked to count. In cast 1, counters 2
 * and 3 bring a row a call. In cast 2, counter 3 makes a change that ends every wait, and rings outright. In cast 3 it
 * may die. A nap runs out only after that death, when nothing else can happen. */
#include "common.inc"
#define MOST_AWAITED 2

mtype = {
    TRY_AGAIN,       /* woken, cast 1: a waiter that begins to listen tries again before it sleeps */
    RINGS_FIRST,     /* woken, cast 1: bell_listen reads the rings before it wants anything */
    EARLY_COUNT,     /* woken, cast 1: the count is read in bell_listen, before the try */
    LISTEN,          /* woken, cast 1: bell_listen wants something, so that counters count during the try */
    WANT_LEAST,      /* woken, cast 1: want only lowers what another has asked for */
    WANT_SWAP,       /* woken, cast 1: the comparison in want's swap */
    WANT_ENOUGH,     /* woken, cast 1: bell_sleep says what it lacks */
    SECOND_LOOK,     /* woken, cast 1: bell_sleep looks at the count again */
    WANT_FIRST,      /* woken, cast 1: bell_sleep says what it lacks before that look */
    SLEEP_IF_EQUAL,  /* woken, cast 1: the kernel compares the rings as it puts a waiter to sleep */
    CHANGE_FIRST,    /* woken, cast 2: bell_count and bell_ring come after the change */
    COUNT_FIRST,     /* woken, cast 1: bell_count adds before it reads what is wanted */
    WIPE_FIRST,      /* woken, cast 1: bell_wake_all wipes out what is wanted before it changes the rings */
    RING_FIRST,      /* woken, cast 1: bell_wake_all changes the rings before it calls the kernel */
    WAKE_ALL,        /* woken, cast 1: it wakes every sleeper, since it has wiped out what each wants */
    LEAVE_TO_OTHER,  /* never_blocks, cast 3: a ringer that finds another at it does not wait for that one */
    TIMED_NAP        /* no_hang, cast 3: a nap ends without a ring */
};
bit woken = 1, never_blocks = 1;

byte wake_at, count, rings;
byte rows;
bit is_over;
byte sleepers;         /* in the kernel: a bit for each */
byte calling, ringing; /* not in the C: a bit for each counter that is in a call, and that has yet to wake sleepers */

#define NEED(waiter) (waiter == 4 -> 1 : 3)
#define CAN_GO_ON(waiter) (is_over || rows >= NEED(waiter))
#define LACK(waiter) (NEED(waiter) - rows < MOST_AWAITED -> NEED(waiter) - rows : MOST_AWAITED)
#define SLEEPS(waiter) (sleepers >> waiter & 1)
#define LOWERS(wanted) (!seen || seen > wanted || !KEEPS(WANT_LEAST))

/* `seen` has been read. */
inline want(wanted) {
    do
    :: atomic { LOWERS(wanted) && (wake_at == seen || !KEEPS(WANT_SWAP)) -> wake_at = wanted; seen = 0; break }
    :: d_step { LOWERS(wanted) && wake_at != seen && KEEPS(WANT_SWAP) -> seen = wake_at }
    :: atomic { !LOWERS(wanted) -> seen = 0; break }
    od
}

inline bell_listen() {
    heard_rings = rings;
    heard_count = count;
    if
    :: d_step { KEEPS(LISTEN) -> seen = wake_at }
        want(heard_count + MOST_AWAITED)
    :: !KEEPS(LISTEN)
    fi
}

#define SET_ENOUGH enough = (KEEPS(EARLY_COUNT) -> heard_count : count) + lack; heard_count = 0; lack = 0

inline bell_sleep() {
    if
    :: d_step { KEEPS(WANT_ENOUGH) -> SET_ENOUGH; has_come = !KEEPS(WANT_FIRST) && count >= enough; seen = wake_at }
        want(enough)
    :: d_step { !KEEPS(WANT_ENOUGH) -> SET_ENOUGH }
    fi;
    atomic { has_come = (KEEPS(WANT_FIRST) -> count >= enough && KEEPS(SECOND_LOOK) : has_come); enough = 0 }
    if
    :: d_step { has_come || rings != heard_rings && KEEPS(SLEEP_IF_EQUAL) -> has_come = 0; heard_rings = 0 }
    :: d_step { !has_come && (rings == heard_rings || !KEEPS(SLEEP_IF_EQUAL)) -> sleepers = sleepers | 1 << me }
        atomic {
            !SLEEPS(me) || timeout && !alive[3] && KEEPS(TIMED_NAP) && CAN_GO_ON(me) ->
            sleepers = sleepers & ~(1 << me); heard_rings = 0
        }
    fi
}

/* The try before it first listens matters only without TRY_AGAIN. */
proctype waiter(byte me) {
    byte heard_rings, heard_count, lack, enough, seen;
    bit has_come;
    if
    :: d_step { !KEEPS(TRY_AGAIN) && !CAN_GO_ON(me) -> lack = LACK(me) }
    :: else
    fi;
    do
    :: bell_listen();
        if
        :: atomic { !lack && CAN_GO_ON(me) -> heard_rings = 0; heard_count = 0; break }
        :: atomic {
            lack || !CAN_GO_ON(me) -> lack = (lack -> lack : LACK(me));
            heard_rings = (KEEPS(RINGS_FIRST) -> heard_rings : rings)
           }
        fi;
        bell_sleep()
    od
}

inline wake_sleepers() {
    sleepers = (KEEPS(WAKE_ALL) -> 0 : sleepers & sleepers - 1)
}

inline bell_wake_all() {
    if
    :: d_step { wake_at && KEEPS(WIPE_FIRST) -> wake_at = 0; ringing = ringing | 1 << me }
        if
        :: d_step { KEEPS(RING_FIRST) -> rings++ }
            d_step { wake_sleepers(); ringing = ringing & ~(1 << me) }
        :: d_step { !KEEPS(RING_FIRST) -> wake_sleepers() }
            d_step { rings++; ringing = ringing & ~(1 << me) }
        fi
    :: d_step { wake_at && !KEEPS(WIPE_FIRST) -> rings++ }
        wake_at = 0;
        wake_sleepers()
    :: !wake_at && (KEEPS(LEAVE_TO_OTHER) || !ringing)
    fi
}

#define CHANGE rows = rows + amount; is_over = is_over || !amount
#define IS_DUE (seen >= (KEEPS(COUNT_FIRST) -> wake_at : wanted))

/* One call. An amount of 0 is the change that cannot be counted. */
inline bring() {
    d_step {
        calling = calling | 1 << me;
        if
        :: KEEPS(CHANGE_FIRST) -> CHANGE
        :: else
        fi
    }
    if
    :: !wake_at
    :: wake_at && !amount -> bell_wake_all()
    :: wake_at && amount ->
        if
        :: d_step { KEEPS(COUNT_FIRST) -> count = count + amount; seen = count }
        :: d_step { !KEEPS(COUNT_FIRST) -> wanted = wake_at }
            d_step { count = count + amount; seen = count }
        fi;
        if
        :: d_step { IS_DUE -> seen = 0; wanted = 0 }
            bell_wake_all()
        :: d_step { !IS_DUE -> seen = 0; wanted = 0 }
        fi
    fi;
    d_step {
        calling = calling & ~(1 << me); calls--;
        if
        :: !KEEPS(CHANGE_FIRST) -> CHANGE
        :: else
        fi
    }
}

proctype counter(byte me, amount, calls) {
    byte seen, wanted;
    {
        do
        :: calls -> bring()
        :: else -> break
        od
    } unless { d_step { !alive[me] -> seen = 0; calls = 0 } }
}

#define OVERSLEEPS(waiter) (SLEEPS(waiter) && CAN_GO_ON(waiter))
#define IS_CALLING(counter) (calling >> counter & 1)

proctype watcher() {
end:
    do
    :: d_step { alive[3] && !calling && (OVERSLEEPS(4) || OVERSLEEPS(6)) -> PROMISE(woken, false) }
    :: atomic { timeout && (IS_CALLING(2) || IS_CALLING(3) && alive[3]) -> PROMISE(never_blocks, false) }
    od
}

init {
    bit may_die;
    atomic {
        alive[2] = 1; alive[3] = 1;
        run waiter(4); run waiter(6); run watcher();
        if
        :: PLAYS(1) -> run counter(2, 1, 2); run counter(3, 1, 1)
        :: PLAYS(2) -> run counter(2, 1, 1); run counter(3, 0, 1)
        :: PLAYS(3) -> run counter(2, 2, 1); run counter(3, 1, 1); may_die = 1
        fi
    }
end: /* It dies only once it has made its change, so that every wait can end. */
    d_step { may_die && IS_CALLING(3) -> alive[3] = 0 }
}
