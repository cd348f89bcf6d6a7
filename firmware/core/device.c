/* Slots, handles, and the table of what may be asked in which state. */
#include "commands.h"
#include "selftest.h"

enum {
    HANDLE_INDEX = 4
};

static void release(struct connection *connection) {
    connection->owner->connections--;
    keys_clear(&connection->out.keys);
    keys_clear(&connection->out.next_keys);
    keys_clear(&connection->in.keys);
    keys_clear(&connection->in.next_keys);
    if (connection->agreement)
        crypto_wipe(connection->agreement, sizeof *connection->agreement);
    crypto_wipe(connection, sizeof *connection);
}

struct agreement *spare_agreement(struct device *device) {
    uint32_t index = 0;
    while (index < device->agreements_used && device->agreements[index].kex)
        index++;
    if (index == device->slot_count)
        return NULL;
    if (index == device->agreements_used)
        device->agreements_used++;
    return &device->agreements[index];
}

struct connection *find_connection(struct device *device, const struct link *link, struct bytes given) {
    uint8_t handle[HANDLE_SIZE];
    memcpy(handle, given.data, sizeof handle);
    uint32_t index = load_u32(handle);
    if (index >= device->slots_used)
        return NULL;
    struct connection *connection = &device->slots[index];
    return connection->owner == link && crypto_equal(connection->handle, handle, sizeof handle) ? connection
                                                                                                : NULL;
}

static enum status command_hello(struct call *call) {
    write_u32(&call->out, PROTOCOL_VERSION);
    write_u32(&call->out, MAX_BATCH);
    write_u32(&call->out, MAX_PACKET);
    write_u32(&call->out, MAX_FRAMES);
    write_u32(&call->out, call->device->derivation_ok);
    write_algorithms(&call->out);
    write_u32(&call->out, crypto_has_mlkem());
    return STATUS_OK;
}

static enum status command_usage(struct call *call) {
    write_u32(&call->out, call->link->connections);
    write_u32(&call->out, call->device->memory_locked);
    write_u64(&call->out, call->link->busy_ns);
    return STATUS_OK;
}

static enum status command_connect(struct call *call) {
    struct device *device = call->device;
    uint32_t index = 0;
    while (index < device->slots_used && device->slots[index].owner)
        index++;
    if (index == device->slot_count || call->link->connections == device->slots_per_link)
        return STATUS_NO_FREE_SLOT;
    struct connection *connection = &device->slots[index];
    if (!crypto_random(connection->handle + HANDLE_INDEX, HANDLE_SIZE - HANDLE_INDEX))
        return STATUS_CRYPTO_FAILED;
    store_u32(connection->handle, index);
    connection->owner = call->link;
    call->link->connections++;
    if (index == device->slots_used)
        device->slots_used++;
    write_bytes(&call->out, connection->handle, HANDLE_SIZE);
    return STATUS_OK;
}

static enum status command_close(struct call *call) {
    release(call->connection);
    return STATUS_OK;
}

#define IN(state) (1u << (state))
#define NO_CONNECTION 0u
#define ANY_STATE (~0u)

enum arguments {
    NO_ARGUMENTS,
    COPIED,   /* Moved to private memory before the command runs, and wiped after. */
    STREAMED, /* Left where they are: the command copies one packet at a time. */
};

static const struct rule {
    enum status (*run)(struct call *call);
    unsigned states;
    enum arguments arguments;
} rules[] = {
    [COMMAND_HELLO] = {command_hello, NO_CONNECTION, NO_ARGUMENTS},
    [COMMAND_USAGE] = {command_usage, NO_CONNECTION, NO_ARGUMENTS},
    [COMMAND_CONNECT] = {command_connect, NO_CONNECTION, NO_ARGUMENTS},
    [COMMAND_CLOSE] = {command_close, ANY_STATE, NO_ARGUMENTS},
    [COMMAND_KEX_START] = {command_kex_start, IN(AWAIT_KEX_START), COPIED},
    [COMMAND_KEX_FINISH] = {command_kex_finish, IN(AWAIT_KEX_FINISH), COPIED},
    [COMMAND_ACTIVATE_OUT] = {command_activate_out, IN(AWAIT_BOTH_NEWKEYS) | IN(AWAIT_OUR_NEWKEYS),
                              NO_ARGUMENTS},
    [COMMAND_ACTIVATE_IN] = {command_activate_in, IN(AWAIT_BOTH_NEWKEYS) | IN(AWAIT_THEIR_NEWKEYS),
                             NO_ARGUMENTS},
    [COMMAND_SEAL] = {command_seal, ANY_STATE, STREAMED},
    [COMMAND_OPEN] = {command_open, ~IN(AWAIT_CLOSE), STREAMED},
};

static enum status run(const struct rule *rule, struct call *call) {
    size_t size = call->in.left;
    uint8_t *work = call->device->work;
    if (rule->arguments == STREAMED)
        return rule->run(call);
    if (size > (rule->arguments == COPIED ? sizeof call->device->work : 0))
        return STATUS_WRONG_LENGTH;
    call->in.next = memcpy(work, call->in.next, size);
    enum status status = rule->run(call);
    crypto_wipe(work, size);
    call->device->stack_is_dirty = true;
    return status;
}

static enum status run_extensions(struct call *call) {
    enum status status = STATUS_UNKNOWN_COMMAND;
    for (size_t i = 0; status == STATUS_UNKNOWN_COMMAND && call->device->extensions[i]; i++)
        status = call->device->extensions[i]->run(call);
    return status;
}

static enum status dispatch(struct call *call) {
    uint32_t command = call->command = read_u32(&call->in);
    if (call->in.overrun)
        return STATUS_WRONG_LENGTH;
    if (command >= sizeof rules / sizeof *rules || !rules[command].run)
        return call->device->extensions ? run(&(struct rule){run_extensions, NO_CONNECTION, COPIED}, call)
                                        : STATUS_UNKNOWN_COMMAND;
    const struct rule *rule = &rules[command];
    if (rule->states != NO_CONNECTION) {
        struct bytes handle = read_bytes(&call->in, HANDLE_SIZE);
        if (call->in.overrun)
            return STATUS_WRONG_LENGTH;
        call->connection = find_connection(call->device, call->link, handle);
        if (!call->connection)
            return STATUS_BAD_HANDLE;
        if (!(rule->states & IN(call->connection->state)))
            return STATUS_WRONG_STATE;
    }
    return run(rule, call);
}

size_t device_handle(struct device *device, struct link *link, struct bytes request, uint8_t *response) {
    struct call call = {
        device, link, NULL, {request.data, request.size, false}, {response, MAX_RESPONSE, false}, 0};
    struct writer status_field = write_later(&call.out, 4);
    enum status status =
        device->failed_test || request.size > MAX_REQUEST ? STATUS_WRONG_LENGTH : dispatch(&call);
    /* An extension may have failed a test of its own just now. */
    if (device->failed_test) {
        write_u32(&status_field, STATUS_SELF_TEST_FAILED);
        write_bytes(&call.out, device->failed_test, strlen(device->failed_test));
        return MAX_RESPONSE - call.out.left;
    }
    if (call.out.overrun)
        status = STATUS_WRONG_LENGTH;
    write_u32(&status_field, status);
    return status == STATUS_OK ? MAX_RESPONSE - call.out.left : 4;
}

void device_start(struct device *device) {
    device->failed_test = crypto_start() ? selftest_primitives() : "starting the cryptographic library";
    if (!device->failed_test)
        device->failed_test = selftest_packets(device);
    device->derivation_ok = !device->failed_test && selftest_derivation();
}

void device_drop_link(struct device *device, struct link *link) {
    for (size_t i = 0; device->extensions && device->extensions[i]; i++)
        device->extensions[i]->drop_link(link);
    for (uint32_t index = 0; link->connections && index < device->slots_used; index++)
        if (device->slots[index].owner == link)
            release(&device->slots[index]);
}
