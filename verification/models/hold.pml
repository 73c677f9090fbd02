/* Holding rows until they are acknowledged (marks.h, take.c, handle.c).
 *
 * Readers 2 and 3 of one consumer take one row, and reader 2 may die. Its heirs, 4 and then 5, return what it held,
 * and the first of them may die too. A writer waits to evict the row. The lock is left out, as one swap decides. */
#define CAPACITY 1
#include "common.inc"

mtype = {
    SEAT_FIRST,   /* one_holder: take_mark sets Seat.holder before any mark */
    SEE_HOLD,     /* one_holder: is_held, in set_mark */
    SWAP,         /* once: the comparison in set_mark's swap */
    END_HOLD,     /* no_hang: return_held_rows changes Seat.holder */
    TELL,         /* no_hang: it counts a return */
    TELL_AFTER,   /* no_hang: it does so after that change */
    STILL_OWED,   /* no_hang: NO_LONGER_HOLDS is not 0, so the next heir tells */
    HEAR_FIRST,   /* no_hang: begin_search reads the returns before the marks */
    ONLY_TAKEN    /* kept: is_taken asks for TAKEN, and not for a hold */
};
bit one_holder = 1, once = 1, kept = 1;

#define TAKEN 8
#define NO_LONGER_HOLDS 1
byte mark, holder[2], returns;
byte holding, acknowledged; /* not in the C: a bit for each reader that believes that it holds the row, and a count */

#define IS_HELD(word) (KEEPS(SEE_HOLD) && (word) && (word) != TAKEN && holder[SEAT(word)] == (word))

proctype reader(byte me) {
    byte heard, seen;
    bit is_claimed;
    {
        do
        :: heard = returns;
            seen = mark;
            is_claimed = IS_HELD(seen);
            if
            :: seen == TAKEN -> break
            :: seen != TAKEN && is_claimed ->
                heard = (KEEPS(HEAR_FIRST) -> heard : returns);
                returns != heard || mark == TAKEN
            :: else ->
                holder[SEAT(me)] = (KEEPS(SEAT_FIRST) -> me : holder[SEAT(me)]);
                if
                :: d_step {
                    mark == seen || !KEEPS(SWAP) ->
                    mark = me; holding = holding | 1 << me;
                    PROMISE(one_holder, holding != 12 || !alive[2])
                   }
                    holder[SEAT(me)] = me;
                    d_step {
                        acknowledged = acknowledged + (mark == me); mark = (mark == me -> TAKEN : mark);
                        holding = holding & ~(1 << me);
                        PROMISE(once, acknowledged <= 1)
                    }
                :: mark != seen && KEEPS(SWAP)
                fi
            fi
        od
    } unless { !alive[me] }
}

/* return_held_rows, for the seat of reader 2. */
proctype heir(byte me; byte earlier) {
end:
    !alive[2] && !alive[earlier];
    {
        if
        :: holder[0] ->
            returns = returns + (KEEPS(TELL) && !KEEPS(TELL_AFTER));
            holder[0] = (KEEPS(END_HOLD) -> (KEEPS(STILL_OWED) -> NO_LONGER_HOLDS : 0) : holder[0]);
            returns = returns + (KEEPS(TELL) && KEEPS(TELL_AFTER));
            holder[0] = (KEEPS(END_HOLD) -> 0 : holder[0])
        :: else
        fi
    } unless { !alive[me] }
}

proctype writer() {
    d_step { mark == TAKEN || mark && !KEEPS(ONLY_TAKEN) -> PROMISE(kept, acknowledged > 0) }
}

init {
    atomic {
        alive[2] = 1; alive[3] = 1; alive[4] = 1; alive[5] = 1;
        run reader(2); run reader(3); run heir(4, 2); run heir(5, 4); run writer()
    }
    kill_any(20, 2)
}
