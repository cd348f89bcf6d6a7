/* Keeps secrets out of swap, and wipes whatever libcrypto frees. */
#ifndef FIRMWARE_VAULT_H
#define FIRMWARE_VAULT_H

#include <stdbool.h>
#include <stddef.h>

/* Call before libcrypto's first allocation. */
bool vault_start(void);
void vault_lock(const void *memory, size_t size);
/* False for good once a lock has failed, as it does past RLIMIT_MEMLOCK. */
bool vault_all_locked(void);
/* For each thread but the one that called vault_start. */
void vault_lock_stack(void);
/* Erases what the calls just made have left on the stack. */
void vault_wipe_stack(void);

#endif
