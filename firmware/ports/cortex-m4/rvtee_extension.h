/* All that a board's firmware sees of librvtee-m4.a. docs/firmware.md describes the hook. */
#ifndef RVTEE_EXTENSION_H
#define RVTEE_EXTENSION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    RVTEE_EXTENSION_COMMAND = 0x5256, /* The L0 command that the board hands over. */
    RVTEE_EXTENSION_PAYLOAD = 7600,   /* The largest L0 payload. */
    RVTEE_EXTENSION_STACK = 4096,     /* The stack that one call needs. */
};

/* Answers one request, and returns the L0 status. `response` has room for RVTEE_EXTENSION_PAYLOAD bytes, and
 * may be the same buffer as `request`. The first call runs the self-tests. Calls must not overlap. */
uint16_t rvtee_extension(uint16_t request_size, const uint8_t *request, uint16_t *response_size,
                         uint8_t *response);

/* The board defines this. It fills `out` from a hardware random generator, or returns false. */
bool rvtee_board_entropy(uint8_t *out, size_t size);

#ifdef __cplusplus
}
#endif

#endif
