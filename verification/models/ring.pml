/* The ring: claiming, publishing, reading and counting (write.c, slot.h, slot.c, reap.c).
 *
 * Writers 2 and 3 share two slots and lap each other. Heirs 4 and 6 clear up after writer 2, the second
 * should the first die too. Any two of 2, 3 and 4 may die, or one where there is a reader. Nobody clears
 * up after writer 3. The tickets that a seat shows are in the other models, as nothing here reads them. */
#define CAPACITY 2
#include "common.inc"

mtype = {
    FIRST_LOOK,       /* no_torn_row: is_id, before the copy */
    SECOND_LOOK,      /* no_torn_row: still_holds, after it */
    SWAP,             /* one_writer_a_slot: the comparison in slot_take's swap */
    PROBE,            /* one_writer_a_slot: is_alive in may_replace */
    NEWER_STAYS,      /* oldest_goes: stamp < ticket in may_replace */
    PARITY,           /* exact_count: the seat's lowest bit in is_counted */
    COUNT_FIRST,      /* exact_count: slot_publish counts before it stores the id */
    DEAD_UNCOUNTED,   /* exact_count: steps_stored leaves out a dead writer's slot */
    WORKING_FIRST,    /* exact_count: slot_take calls work_on before it swaps */
    OWN_SEAT,         /* one_writer_a_slot: finish_write vacates only a slot of its seat */
    VACATE            /* no_lost_slot: finish_write vacates it */
};
bit no_torn_row = 1, one_writer_a_slot = 1, oldest_goes = 1, exact_count = 1, no_lost_slot = 1;

#define COUNTED 64
byte head = CAPACITY;
byte stamp[CAPACITY], first_half[CAPACITY], second_half[CAPACITY];
bit is_tail[CAPACITY];
byte holder[2], working[2];
short steps[2];

#define IS_BUSY(word) ((word) >= BUSY)
#define IS_LIVE(word) (IS_BUSY(word) && alive[NUMBER(word)])
#define IS_COUNTED(slot, word) \
    (IS_BUSY(word) -> ((word) & COUNTED) / COUNTED ^ (KEEPS(PARITY) -> steps[SEAT(word)] & 1 : 0) \
                    : (word) && !is_tail[slot])
#define FORGET slot = 0; seen = 0; counted = 0; took = 0

inline slot_take() {
    counted = IS_COUNTED(slot, seen);
    working[SEAT(me)] = (KEEPS(WORKING_FIRST) -> slot + 1 : working[SEAT(me)]);
    d_step {
        took = stamp[slot] == seen || !KEEPS(SWAP);
        if
        :: took ->
            PROMISE(one_writer_a_slot, !IS_LIVE(stamp[slot]));
            stamp[slot] = BUSY | me | (counted != (KEEPS(PARITY) -> steps[SEAT(me)] & 1 : 0) -> COUNTED : 0)
        :: else
        fi
    }
    if
    :: !KEEPS(WORKING_FIRST) -> working[SEAT(me)] = slot + 1
    :: else
    fi
}

inline slot_publish(id, counts) {
    if
    :: d_step { KEEPS(COUNT_FIRST) -> steps[SEAT(me)] = steps[SEAT(me)] + counts - counted }
       stamp[slot] = id
    :: d_step { !KEEPS(COUNT_FIRST) -> stamp[slot] = id }
       steps[SEAT(me)] = steps[SEAT(me)] + counts - counted
    fi
}

/* It takes so many tickets. Writer 2's first row is a step and its second a tail, which is not counted. */
proctype writer(byte me; byte tickets) {
    byte id, slot, seen;
    bit counted, took, tail;
    {
        do
        :: d_step { tickets -> tickets--; id = head; head++; slot = SLOT(id) }
            seen = stamp[slot];
            if
            :: (IS_BUSY(seen) -> !alive[NUMBER(seen)] || !KEEPS(PROBE) : seen < id || !KEEPS(NEWER_STAYS)) ->
                slot_take()
            :: else
            fi;
            if
            :: d_step {
                    took -> PROMISE(oldest_goes, IS_BUSY(seen) || seen < id);
                    seen = 0; first_half[slot] = id; is_tail[slot] = tail
               }
                second_half[slot] = id;
                slot_publish(id, (1 - tail));
                d_step { working[SEAT(me)] = 0; tail = me == 2; id = 0; FORGET }
            :: d_step { !took -> id = 0; FORGET }
            fi
        :: d_step { !tickets -> working[SEAT(me)] = 0; holder[SEAT(me)] = 0 }
            break
        od
    } unless { d_step { !alive[me] -> id = 0; tickets = 0; tail = 0; FORGET } }
}

/* inherit and finish_write. */
proctype heir(byte me) {
    byte slot, seen;
    bit counted, took;
end:
    d_step { holder[0] == me - 2 && !alive[me - 2] -> alive[me] = 1; holder[0] = me }
    {
        if
        :: d_step { working[0] -> slot = working[0] - 1; seen = stamp[slot] }
            if
            :: IS_BUSY(seen) && (SEAT(seen) == 0 || !KEEPS(OWN_SEAT)) && KEEPS(VACATE) ->
                slot_take();
                if
                :: took -> slot_publish(0, 0)
                :: else
                fi
            :: else
            fi
        :: !working[0]
        fi;
        d_step { working[0] = 0; FORGET }
        holder[0] = 0
    } unless { d_step { !alive[me] -> FORGET } }
}

proctype reader() {
    byte slot, id, first, second;
    if
    :: d_step { slot = 0; id = stamp[0]; }
    :: d_step { slot = 1; id = stamp[1]; }
    fi;
    if
    :: d_step { IS_ID(id) || id && !KEEPS(FIRST_LOOK) -> first = first_half[slot] }
        second = second_half[slot];
        d_step {
            PROMISE(no_torn_row, stamp[slot] != id && KEEPS(SECOND_LOOK) || first == id && second == id);
            slot = 0; id = 0; first = 0; second = 0
        }
    :: d_step { !(IS_ID(id) || id && !KEEPS(FIRST_LOOK)) -> slot = 0; id = 0 }
    fi
}

/* steps_stored. */
#define LEFT(seat) stamp[working[seat] - 1]
#define OWN(seat) (steps[seat] - \
    (KEEPS(DEAD_UNCOUNTED) && working[seat] && IS_BUSY(LEFT(seat)) && SEAT(LEFT(seat)) == seat && \
     !IS_LIVE(LEFT(seat)) -> IS_COUNTED(0, LEFT(seat)) : 0))
#define IS_STEP(slot) (IS_ID(stamp[slot]) && !is_tail[slot])
#define LEFT_BY_SEAT_0(slot) (IS_BUSY(stamp[slot]) && SEAT(stamp[slot]) == 0)
/* Without COUNT_FIRST a write goes on after its slot is published, so only `working` tells that it has ended. */
#define IS_WRITING(slot) \
    (IS_LIVE(stamp[slot]) || !KEEPS(COUNT_FIRST) && working[slot] && alive[holder[slot]])

/* Looks at every state, and changes none. */
proctype observer() {
end:
    do
    :: d_step {
        PROMISE(exact_count, IS_WRITING(0) || IS_WRITING(1) || OWN(0) + OWN(1) == IS_STEP(0) + IS_STEP(1));
        PROMISE(no_lost_slot, holder[0] || !LEFT_BY_SEAT_0(0) && !LEFT_BY_SEAT_0(1))
       }
    od
}

init {
    byte deaths;
    atomic {
        alive[2] = 1; alive[3] = 1; holder[0] = 2; holder[1] = 3;
        run writer(2, 2); run writer(3, 2); run heir(4); run heir(6);
        if
        :: run observer(); deaths = 2
        :: run reader(); deaths = 1
        fi
    }
    kill_any(28, deaths)
}
