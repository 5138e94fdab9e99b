#ifndef ROPECHECK_EXIT_GUARD_H
#define ROPECHECK_EXIT_GUARD_H

/* Between these two, exit() ends the process with status 1 and a message, whatever it is given. */
void rc_enter_port(void);
void rc_leave_port(void);

#endif
