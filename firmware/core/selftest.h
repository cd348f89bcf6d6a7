/* Known-answer tests of every primitive that the backend offers. */
#ifndef FIRMWARE_SELFTEST_H
#define FIRMWARE_SELFTEST_H

#include <stdbool.h>

/* The name of the first primitive that gave a wrong answer, or NULL. */
const char *selftest_primitives(void);
bool selftest_derivation(void);

#endif
