/* Serves the attester's stream socket: processes that opt in, and verifiers. It waits for none of them. */
#ifndef FIRMWARE_ATTEST_PEERS_H
#define FIRMWARE_ATTEST_PEERS_H

#include "request.h"
#include "server.h"
#include "target.h"

/* Serves the users that `options` allows on its listener. Returns only if it cannot go on. */
void peers_serve(const struct server_options *options, struct gate *gate, const struct target *device);

#endif
