/* The first steps of a device process. */
#ifndef FIRMWARE_PROCESS_H
#define FIRMWARE_PROCESS_H

#include "server.h"

/* Unless `done`, tells the parent and standard error which step failed, by errno, and exits. */
void require(bool done, const char *step);
/* Isolates a process that a host has started, and sets the options that end it with that host. */
void become_child(struct server_options *options);

#endif
