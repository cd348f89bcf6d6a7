/* The one message that a host sends the bridge before the greeting. It keeps the PIN out of `ps`. */
#ifndef SECUBE_BRIDGE_OPENING_H
#define SECUBE_BRIDGE_OPENING_H

#include <limits.h>
#include <stdint.h>

struct bridge_opening {
    int32_t timeout_ms; /* For each round trip to the token. */
    uint8_t pin[32];
    char mount[PATH_MAX];
};

#endif
