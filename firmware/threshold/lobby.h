/* A holder's connections. One thread takes every handshake and request as its bytes arrive, so a worker never
 * waits for a client's request. A connection is with that thread or with a worker, never with both. */
#ifndef FIRMWARE_LOBBY_H
#define FIRMWARE_LOBBY_H

#include <stdbool.h>

/* Returns when the workers need no more system calls than the sandbox allows. False with errno set. */
bool lobby_start_workers(void);
_Noreturn void lobby_run(int listener);

#endif
