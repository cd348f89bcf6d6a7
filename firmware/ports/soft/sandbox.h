/* Shuts the process off from its surroundings. Each function returns false with errno set. */
#ifndef FIRMWARE_SANDBOX_H
#define FIRMWARE_SANDBOX_H

#include <stdbool.h>

/* Forbids core dumps and debuggers, and closes every descriptor from `first_unwanted` on. */
bool sandbox_isolate(int first_unwanted);
/* From here on the process can open no file but its stores, start no program and signal nobody. Only a holder
 * or a dealer can open a socket. */
bool sandbox_confine(void);

#endif
