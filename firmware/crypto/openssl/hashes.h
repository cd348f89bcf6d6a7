/* What any backend that takes its hashes from libcrypto needs of them. */
#ifndef FIRMWARE_HASHES_H
#define FIRMWARE_HASHES_H

#include "crypto.h"

extern const char *const hash_names[HASH_COUNT];

/* Starts libcrypto, and fetches each hash. */
bool hashes_start(void);

#endif
