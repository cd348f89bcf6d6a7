/* The payloads of the extension command, which carry the device protocol in fragments. The wrapper shares
 * this file. docs/device-protocol.md has the fields. */
#ifndef FIRMWARE_FRAGMENTS_H
#define FIRMWARE_FRAGMENTS_H

enum {
    FRAGMENTS_MAGIC = 0x72767465, /* "rvte" */
    FRAGMENTS_VERSION = 1,
};

enum fragment_operation {
    FRAGMENT_INFO = 1,
    FRAGMENT_RESET = 2,
    FRAGMENT_PUT = 3,
    FRAGMENT_GET = 4,
};

/* The stock firmware's own L0 statuses. */
enum fragment_status {
    FRAGMENT_OK = 0,
    FRAGMENT_OUT_OF_TURN = 0xF004,
    FRAGMENT_NO_SUCH_COMMAND = 0xF005,
    FRAGMENT_MALFORMED = 0xF006,
};

#endif
