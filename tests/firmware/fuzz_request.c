/* Input: a mode, then requests as a command byte and a string of fields. The rig supplies the handle. */
#include "rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct reader in = {data, size, false};
    struct connection *connection = loopback(size ? read_bytes(&in, 1).data[0] % MODES : 0);
    for (int turn = 0; turn < 16 && in.left; turn++) {
        uint8_t command = read_bytes(&in, 1).data[0];
        struct bytes fields = read_string(&in);
        enum status status =
            ask(command & 0x7f, command & 0x80 ? NULL : connection, fields.data, fields.size);
        CHECK(status == STATUS_OK || response_size == 4);
    }
    return 0;
}
