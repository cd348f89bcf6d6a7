/* The numbers of the wire protocol, which docs/device-protocol.md describes. None is ever reused. */
#ifndef FIRMWARE_PROTOCOL_H
#define FIRMWARE_PROTOCOL_H

enum {
    PROTOCOL_VERSION = 1,
    HANDLE_SIZE = 16,
    FRAME_RECORD_SIZE = 16,
};

enum command {
    COMMAND_HELLO = 1,
    COMMAND_USAGE = 2,
    COMMAND_CONNECT = 3,
    COMMAND_CLOSE = 4,
    COMMAND_KEX_START = 5,
    COMMAND_KEX_FINISH = 6,
    COMMAND_ACTIVATE_OUT = 7,
    COMMAND_ACTIVATE_IN = 8,
    COMMAND_SEAL = 9,
    COMMAND_OPEN = 10,
};

enum status {
    STATUS_OK = 0,
    STATUS_UNKNOWN_COMMAND = 1,
    STATUS_WRONG_STATE = 2,
    STATUS_WRONG_LENGTH = 3,
    STATUS_BAD_HANDLE = 4,
    STATUS_UNSUPPORTED_ALGORITHM = 5,
    STATUS_BAD_PEER_VALUE = 6,
    STATUS_NO_FREE_SLOT = 7,
    STATUS_KEYS_EXHAUSTED = 8,
    STATUS_CRYPTO_FAILED = 9,
    STATUS_SELF_TEST_FAILED = 10,
    /* Only from the bridge to a stock token, each with a sentence for the user. */
    STATUS_TOKEN_LOST = 64,
    STATUS_TOKEN_REFUSED = 65,
};

enum fault {
    FAULT_NONE = 0,
    FAULT_LENGTH = 1,
    FAULT_ALIGNMENT = 2,
    FAULT_MAC = 3,
    FAULT_PADDING = 4,
    FAULT_EMPTY = 5,
    FAULT_SEQUENCE = 6,
};

#endif
