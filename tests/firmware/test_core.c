/* What no host can reach or see: counters at their limits, and the device's own memory. */
#include "rig.h"

static void test_mode(unsigned mode) {
    static const uint8_t batch[] = "\0\0\0\1\0\0\0\6secret";
    uint8_t wire[2][128];
    size_t size = 0;
    struct connection *connection = loopback(mode);
    connection->out.packets = UINT32_MAX - 2;
    for (int i = 0; i < 2; i++) {
        CHECK(ask(COMMAND_SEAL, connection, batch, sizeof batch - 1) == STATUS_OK);
        size = response_size - SEALED_AT - FRAME_RECORD_SIZE;
        memcpy(wire[i], response + SEALED_AT, size);
    }
    CHECK(ask(COMMAND_SEAL, connection, batch, sizeof batch - 1) == STATUS_KEYS_EXHAUSTED);

    connection->in.packets = UINT32_MAX - 1;
    CHECK(ask(COMMAND_OPEN, connection, wire[0], size) == STATUS_OK &&
          memmem(response, response_size, "secret", 6));
    CHECK(ask(COMMAND_OPEN, connection, wire[1], size) == STATUS_OK &&
          load_u32(response + 24) == FAULT_SEQUENCE);

    static const struct connection blank;
    CHECK(ask(COMMAND_CLOSE, connection, NULL, 0) == STATUS_OK &&
          memcmp(connection, &blank, sizeof blank) == 0);

    memset(response, 0, sizeof response);
    wire[0][size - 1] ^= 1;
    CHECK(ask(COMMAND_OPEN, loopback(mode), wire[0], size) == STATUS_OK);
    CHECK(mode == 0 ||
          (load_u32(response + 24) == FAULT_MAC && !memmem(response, sizeof response, "secret", 6)));
}

static void test_an_abandoned_exchange_is_wiped(void) {
    static const struct agreement blank;
    static const uint8_t name[] = "\0\0\0\21curve25519-sha256";
    for (int round = 0; round < 2; round++) {
        CHECK(ask(COMMAND_KEX_START, loopback(0), name, sizeof name - 1) == STATUS_OK);
        CHECK(device.agreements_used == 1 && memcmp(agreements, &blank, sizeof blank) != 0);
        device_drop_link(&device, &host);
        CHECK(memcmp(agreements, &blank, sizeof blank) == 0);
    }
}

int main(void) {
    test_an_abandoned_exchange_is_wiped();
    for (unsigned mode = 0; mode < MODES; mode++)
        test_mode(mode);
    device.failed_test = "AES";
    CHECK(ask(COMMAND_CONNECT, NULL, NULL, 0) == STATUS_SELF_TEST_FAILED);
}
