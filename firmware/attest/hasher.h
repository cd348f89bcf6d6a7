/* SHA-256 on the worker thread, while this one reads on: reading a process costs half as much as hashing. */
#ifndef FIRMWARE_ATTEST_HASHER_H
#define FIRMWARE_ATTEST_HASHER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* False with errno set. */
bool hasher_start(void);
/* Reads `size` bytes, or as many as fit at once, into the present message. False if it got none. */
bool hasher_read(int file, uint64_t *start, uint64_t *size);
/* Ends the message. Unless `digest` is NULL, it is written by the time that hasher_wait returns. */
void hasher_end(uint8_t *digest);
/* False if the library failed on any message since the last call. */
bool hasher_wait(void);

#endif
