/* Any request to device_handle, and the commands of device.c. The other commands only check how they are
 * called. */
#define SLOTS 2
#include "primitives.h"

#include "device.c"
#include "keys.c"

static struct link ours, theirs;
static struct connection *found;
static uint32_t command_number;
static unsigned commands_run;

static void copying(const uint8_t *to, const uint8_t *from, size_t size) {
    /* Arguments may hold a PIN or a private key. */
    if (SAME_OBJECT(to, DEVICE))
        make_secret(to, size);
}

/* A command may write any amount, and harnesses/hello.c shows that the algorithms fit. */
void write_algorithms(struct writer *out) {
    write_later(out, nondet_size());
}

/* Stands for find_connection, of which harnesses/handles.c proves the same. A choice of slots costs too much.
 */
struct connection *first_or_none(struct device *device, const struct link *link, struct bytes given) {
    CLAIM("memory", given.size == HANDLE_SIZE);
    reads(given.data, given.size);
    ASSUME(!found || found->owner == link);
    return found;
}

/* Stands for read_u32, with which device.c reads only the command. */
uint32_t next_command(struct reader *in) {
    struct bytes field = read_bytes(in, 4);
    reads(field.data, field.size);
    return command_number;
}

static enum status run_any(struct call *call, bool streamed) {
    commands_run++;
    CLAIM("self-test", !DEVICE->failed_test);
    CLAIM("shared-memory", streamed || IN_FIELD(call->in.next, call->in.left, DEVICE->work));
    CLAIM("memory", call->out.next == RESPONSE + 4 && call->out.left == MAX_RESPONSE - 4);
    if (streamed)
        reads(call->in.next, call->in.left);
    write_algorithms(&call->out);
    return nondet_u8();
}

static enum status run_on_connection(struct call *call, enum command command, bool allowed, bool streamed) {
    const struct connection *slot = call->connection;
    CLAIM("states", call->command == command && allowed);
    CLAIM("handles", slot == found);
    return run_any(call, streamed);
}

/* The column "Allowed" of docs/device-protocol.md. */
#define AT(wanted) (call->connection->state == (wanted))

enum status command_kex_start(struct call *call) {
    return run_on_connection(call, COMMAND_KEX_START, AT(AWAIT_KEX_START), false);
}

enum status command_kex_finish(struct call *call) {
    return run_on_connection(call, COMMAND_KEX_FINISH, AT(AWAIT_KEX_FINISH), false);
}

enum status command_activate_out(struct call *call) {
    return run_on_connection(call, COMMAND_ACTIVATE_OUT, AT(AWAIT_BOTH_NEWKEYS) || AT(AWAIT_OUR_NEWKEYS),
                             false);
}

enum status command_activate_in(struct call *call) {
    return run_on_connection(call, COMMAND_ACTIVATE_IN, AT(AWAIT_BOTH_NEWKEYS) || AT(AWAIT_THEIR_NEWKEYS),
                             false);
}

enum status command_seal(struct call *call) {
    return run_on_connection(call, COMMAND_SEAL, true, true);
}

enum status command_open(struct call *call) {
    return run_on_connection(call, COMMAND_OPEN, !AT(AWAIT_CLOSE), true);
}

static enum status run_extension(struct call *call) {
    return run_any(call, false);
}

static void drop_from_extension(struct link *link) {}

static unsigned contexts_of(const struct keys *keys) {
    return (keys->cipher.key != 0) + (keys->length_cipher.key != 0) + (keys->mac.key != 0);
}

static unsigned all_contexts(const struct connection *slot) {
    return contexts_of(&slot->out.keys) + contexts_of(&slot->out.next_keys) + contexts_of(&slot->in.keys) +
           contexts_of(&slot->in.next_keys);
}

static bool slot_is_sound(const struct connection *slot, uint32_t index) {
    const struct agreement *agreement = &agreements[index];
    if (!slot->agreement && (agreement->kex || agreement->value_size || agreement->with_mlkem ||
                             HOLDS_SECRET(agreement, sizeof *agreement)))
        return false;
    if (slot->owner)
        return index < DEVICE->slots_used && (unsigned)slot->state <= AWAIT_CLOSE;
    return slot->state == AWAIT_KEX_START && !slot->agreement && all_contexts(slot) == 0 &&
           !HOLDS_SECRET(slot, sizeof *slot) && slot->session_id_size == 0 && slot->logins == 0 &&
           !slot->head.known;
}

static bool slots_are_sound(void) {
    return DEVICE->slots_used <= SLOTS && slot_is_sound(&slots[0], 0) && slot_is_sound(&slots[1], 1) &&
           ours.connections == (slots[0].owner == &ours) + (slots[1].owner == &ours) &&
           ours.connections <= DEVICE->slots_per_link;
}

static struct link *any_owner(void) {
    return maybe() ? &ours : maybe() ? &theirs : NULL;
}

/* Each case apart costs CBMC far less than all at once. */
static size_t handle_any(struct bytes request) {
    for (command_number = COMMAND_CLOSE; command_number <= COMMAND_OPEN; command_number++) {
        found = &slots[0];
        if (maybe())
            return device_handle(DEVICE, &ours, request, RESPONSE);
    }
    for (command_number = 0; command_number <= COMMAND_OPEN + 1; command_number++) {
        found = NULL;
        if (maybe())
            return device_handle(DEVICE, &ours, request, RESPONSE);
    }
    command_number = UINT32_MAX;
    return device_handle(DEVICE, &ours, request, RESPONSE);
}

static void prove(void) {
    static const struct extension extension = {run_extension, drop_from_extension};
    static const struct extension *const extensions[] = {&extension, NULL};
    DEVICE->slots = slots;
    DEVICE->slot_count = SLOTS;
    DEVICE->extensions = extensions;
    DEVICE->failed_test = maybe() ? "t" : NULL;
    DEVICE->stack_is_dirty = false;
    ours.connections = nondet_u32();
    struct link *owners[SLOTS] = {slots[0].owner = any_owner(), slots[1].owner = any_owner()};
    slots[0].agreement = maybe() ? &agreements[0] : NULL;
    slots[1].agreement = maybe() ? &agreements[1] : NULL;
    make_secret((const uint8_t *)slots, sizeof slots);
    make_secret((const uint8_t *)agreements, sizeof agreements);
    ASSUME(slots_are_sound() && !IN_FIELD(secret, 1, slots[0].handle) &&
           !IN_FIELD(secret, 1, slots[1].handle));
    keys_held = all_contexts(&slots[0]) + all_contexts(&slots[1]);
    uint32_t connections = ours.connections;

    if (maybe()) {
        device_drop_link(DEVICE, &ours);
        CLAIM("wiped", ours.connections == 0);
        REACH("a link that drops two connections", connections == 2);
    } else {
        size_t size = handle_any(any_request(2 * MAX_REQUEST));
        CLAIM("memory", size >= 4 && size <= MAX_RESPONSE);
        CLAIM("self-test", IMPLIES(DEVICE->failed_test, ours.connections == connections));
        REACH("CONNECT", ours.connections > connections);
        REACH("CLOSE", ours.connections < connections);
        REACH("a command with arguments", commands_run && DEVICE->stack_is_dirty && size > 4);
    }
    CLAIM("invariant", slots_are_sound());
    CLAIM("handles", (owners[0] == &theirs) == (slots[0].owner == &theirs) &&
                         (owners[1] == &theirs) == (slots[1].owner == &theirs));
    CLAIM("wiped", keys_held == all_contexts(&slots[0]) + all_contexts(&slots[1]));
    CLAIM("wiped", secret == NULL || SAME_OBJECT(secret, slots) || SAME_OBJECT(secret, agreements));
}
