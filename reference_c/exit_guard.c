/* A port in ropecheck's own process that calls exit(0) would otherwise end the run as a pass. */
#define _POSIX_C_SOURCE 200809L
#include "exit_guard.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_int ports_running;
static _Atomic pid_t guarded;

static void fail_if_in_port(void) {
    /* A child that the port forked inherits this handler, and may exit as it likes. */
    if (ports_running == 0 || getpid() != guarded) return;
    fputs("ropecheck: FAIL: the port called exit(), which ended the run\n", stderr);
    fflush(NULL);
    _Exit(1);
}

void rc_enter_port(void) {
    if (atomic_exchange(&guarded, getpid()) == 0) atexit(fail_if_in_port);
    ports_running++;
}

void rc_leave_port(void) { ports_running--; }
