/* The first steps of a device process. */
#ifndef FIRMWARE_PROCESS_H
#define FIRMWARE_PROCESS_H

#include "server.h"

/* Unless `done`, tells the parent and standard error which step failed, by errno, and exits. */
void require(bool done, const char *step);
/* A peer can pass a socket that lingers, and whoever lets go of it last waits as long as the peer chose.
 * This cuts such waits short with a signal, several times a second. */
void limit_lingering(void);
/* False before Linux 6.16, where a listener's connections cannot refuse descriptors. */
bool refuse_descriptors(int listener);
/* Isolates a process that a host has started, and sets the options that end it with that host. */
void become_child(struct server_options *options);

#endif
