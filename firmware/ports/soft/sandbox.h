/* Shuts the process off from its surroundings. Each function returns false with errno set. */
#ifndef FIRMWARE_SANDBOX_H
#define FIRMWARE_SANDBOX_H

#include <stdbool.h>

/* Forbids core dumps and debuggers, and closes every descriptor from `first_unwanted` on. */
bool sandbox_isolate(int first_unwanted);
/* From here on the process can open no socket and no file but the key store, start no program and signal
 * nobody. */
bool sandbox_confine(void);

#endif
