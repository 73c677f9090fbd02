/* What FAULT_POINT calls in the test build. victim.py drives it through ctypes. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

static char armed[64];
static long passes_left;
static int armed_signal, trace_fd = -1;

/* This process sends itself the signal as it passes the point for the nth time from now. */
EXPORTED void fault_arm(const char *name, long nth, int signal) {
    snprintf(armed, sizeof armed, "%s", name);
    passes_left = nth;
    armed_signal = signal;
}

/* Writes the name of every point passed from now on, one a line. */
EXPORTED void fault_trace(int fd) { trace_fd = fd; }

void fault_point(const char *name) {
    if (trace_fd >= 0) dprintf(trace_fd, "%s\n", name);
    if (passes_left && !strcmp(name, armed) && !--passes_left) raise(armed_signal);
}
