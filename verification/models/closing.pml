/* Closing a folder (call_begin in handle.h, replay/disk/): once it is marked as closed, or the next run has its rows,
 * no handle of this run writes to them.
 *
 * Writers 2 and 3 each make calls, and may die in one. The closer is the run's manager, or the next run's. */
#define CAPACITY 1
#include "common.inc"

mtype = {
    SHOW_CALL,  /* at_rest: call_begin sets Seat.in_call */
    SHOW_FIRST, /* at_rest: it does so before it looks at Control.closed */
    SEE_CLOSED, /* at_rest: it gives up if that is set */
    END_LAST,   /* at_rest: call_end comes after the call's last store */
    CLOSE_FIRST, /* at_rest: mark_closed comes before await_calls */
    STEP_BACK,  /* no_hang: a call that gives up clears Seat.in_call */
    PROBE       /* no_hang: caller_in passes over the dead */
};
bit at_rest = 1;

bit closed, in_call[2];
bit is_handed_over; /* not in the C */

proctype writer(byte me) {
    bit seen;
    {
end:
        do
        :: seen = closed;
            in_call[SEAT(me)] = KEEPS(SHOW_CALL);
            seen = (KEEPS(SHOW_FIRST) -> closed : seen);
            if
            :: seen && KEEPS(SEE_CLOSED) -> in_call[SEAT(me)] = !KEEPS(STEP_BACK); break
            :: else ->
                in_call[SEAT(me)] = in_call[SEAT(me)] && KEEPS(END_LAST);
                d_step { PROMISE(at_rest, !is_handed_over) }
                in_call[SEAT(me)] = 0
            fi
        od
    } unless { !alive[me] }
}

proctype closer() {
    closed = KEEPS(CLOSE_FIRST);
    !in_call[0] || KEEPS(PROBE) && !alive[2];
    !in_call[1] || KEEPS(PROBE) && !alive[3];
    closed = 1;
    is_handed_over = 1
}

init {
    atomic { alive[2] = 1; alive[3] = 1; run writer(2); run writer(3); run closer() }
    kill_any(12, 1 + KEEPS(STEP_BACK)) /* a hang that the last death would end does not show */
}
