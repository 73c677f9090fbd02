/* What the models share. A d_step is one access to shared memory, with the private work around it.
 *
 * Each model lists its checks as `NAME, (promise: where it is in the C)`. With -DWITHOUT=NAME that check is
 * left out, and the promise must then break. A check may name the cast of processes that shows it, and -DCAST=number
 * searches only that one. */

#ifndef WITHOUT
#define WITHOUT 0
#endif
#define KEEPS(check) (WITHOUT != check)
#ifdef CAST
#define PLAYS(cast) (CAST == cast)
#else
#define PLAYS(cast) true
#endif

/* Through a variable, so that the verifier's report has the promise's name. -DONLY=name watches just that one. */
#ifdef ONLY
#define PROMISE(name, condition) name = (condition); assert(ONLY)
#else
#define PROMISE(name, condition) name = (condition); assert(name)
#endif

/* A handle's number is never reused. Its lowest bit is its seat. */
#define NUMBERS 8
#define NUMBER(word) ((word) & 7)
#define SEAT(word) ((word) & 1)
bit alive[NUMBERS];

/* A stamp is 0, an id, or BUSY with a number. */
#define BUSY 128
#define IS_ID(stamp) ((stamp) > 0 && (stamp) < BUSY)
#define SLOT(id) ((id) % CAPACITY)

/* A process is `{ ... } unless { !alive[me] }`, so it can die between any two of its steps. */
inline kill_any(victims, most) {
    byte killed;
end:
    do
    :: d_step { killed < most && victims >> 2 & 1 && alive[2] -> alive[2] = 0; killed++ }
    :: d_step { killed < most && victims >> 3 & 1 && alive[3] -> alive[3] = 0; killed++ }
    :: d_step { killed < most && victims >> 4 & 1 && alive[4] -> alive[4] = 0; killed++ }
    :: d_step { killed < most && victims >> 5 & 1 && alive[5] -> alive[5] = 0; killed++ }
    od
}
