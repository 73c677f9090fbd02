/* All that Python knows of the core's layout and enums. It copies no number by hand. */
#include "bind/common.h"

#include "index/power.h"
#include "recover/audit.h"
#include "ring/chunks.h"

enum { PACKED_BYTES = sizeof(Packed) };

#define CONSTANT(name) {#name, name}
static const struct {
    const char *name;
    __int128 value; /* some are negative, and some need all 64 bits */
} CONSTANTS[] = {
    CONSTANT(MAX_SEATS),
    CONSTANT(MAX_TREES),
    CONSTANT(MAX_CONSUMERS),
    CONSTANT(MAX_VALUE_BYTES),
    CONSTANT(MAX_THREADS),
    CONSTANT(MAX_CAPACITY),
    CONSTANT(MAX_MASS_LOG2),
    CONSTANT(FAN),
    CONSTANT(MANAGER_BYTE),
    CONSTANT(PREFIXES_SEMAPHORES),
    CONSTANT(CHUNK_PAYLOAD),
    CONSTANT(CHUNK_BYTES),
    CONSTANT(PACKED_BYTES),
    CONSTANT(FIRST_STEP_ONLY),

    CONSTANT(VALUE_BITS),
    CONSTANT(BUSY),
    CONSTANT(REMOVED),
    CONSTANT(TAKEN),
    CONSTANT(INHERITED),
    CONSTANT(OPEN),
    CONSTANT(LAST),
    CONSTANT(CUT),
    CONSTANT(TAIL),
    CONSTANT(TERMINAL),

    CONSTANT(WRITING),
    CONSTANT(READING),
    CONSTANT(FOR_STEPS),
    CONSTANT(FOR_EPISODES),
    CONSTANT(ARRIVALS),
    CONSTANT(USES),
    CONSTANT(PRIORITY_OPTION),
    CONSTANT(ACTIVE_OPTION),
    CONSTANT(FIXED),
    CONSTANT(ARRAYS),
    CONSTANT(TEXT),
    CONSTANT(BYTES),

    CONSTANT(OK),
    CONSTANT(AGAIN),
    CONSTANT(TOO_FEW),
    CONSTANT(NO_WINDOW),
    CONSTANT(LOCKED),
    CONSTANT(NO_SLOT),
    CONSTANT(NO_SEAT),
    CONSTANT(GAP),
    CONSTANT(CLOSED),
    CONSTANT(TOO_EARLY),
    CONSTANT(TOO_LARGE),
    CONSTANT(NO_ROOM),
    CONSTANT(NEVER_FITS),
    CONSTANT(ALL_TAKEN),
    CONSTANT(TOO_LONG),
    CONSTANT(DAMAGED),
    CONSTANT(DISK_ERROR),

    CONSTANT(FIELD),
    CONSTANT(HEADER),
    CONSTANT(TRUNCATED),
    CONSTANT(REWARD_SUM),
    CONSTANT(TO_GO),
    CONSTANT(DISCOUNT),
    CONSTANT(IS_REAL),
    CONSTANT(IS_FIRST),
    CONSTANT(IS_CHOSEN),
    CONSTANT(HAS_FOLLOWING),
    CONSTANT(ID),
    CONSTANT(EPISODE),
    CONSTANT(STEP),
    CONSTANT(LENGTH),
    CONSTANT(ANNOTATION),
    CONSTANT(HAS_ANNOTATION),
    CONSTANT(AT_ANCHOR),
    CONSTANT(AT_FIRST),
    CONSTANT(AT_LAST),
    CONSTANT(AT_GOAL),
    CONSTANT(AT_EACH),
    CONSTANT(AT_OTHERS),
    CONSTANT(AT_REST),
    CONSTANT(FUTURE_GOAL),
    CONSTANT(FINAL_GOAL),
    CONSTANT(EPISODE_GOAL),
};

static bool add(PyObject *module, const char *name, PyObject *value) {
    bool added = value && PyModule_AddObjectRef(module, name, value) == 0;
    Py_XDECREF(value);
    return added;
}

#define AS_FORMAT(constant, name) "s"
#define AS_ARGUMENT(constant, name) , name
#define NAMES_OF(list) Py_BuildValue("(" list(AS_FORMAT) ")" list(AS_ARGUMENT))

bool add_table(PyObject *module) {
    for (size_t index = 0; index < sizeof CONSTANTS / sizeof *CONSTANTS; index++) {
        __int128 value = CONSTANTS[index].value;
        if (!add(module, CONSTANTS[index].name,
                 value < 0 ? PyLong_FromLong((long)value) : PyLong_FromUnsignedLongLong((u64)value)))
            return false;
    }
    return add(module, "COUNTERS", NAMES_OF(COUNTERS)) && add(module, "GAUGES", NAMES_OF(GAUGES)) &&
           add(module, "FLAWS", NAMES_OF(FLAWS)) &&
           add(module, "PACKED_PARTS",
               Py_BuildValue("(ssi)(ssi)", "start", "u8", (int)offsetof(Packed, first), "length", "u8",
                             (int)offsetof(Packed, length)));
}
