/* The core as a trusted application. A session is one link, and OP-TEE runs one call at a time. */
#include <tee_internal_api.h>

#include "identity.h"
#include "random.h"
#include "user_ta_header_defines.h"

enum {
    SLOTS = 256,
    SLOTS_PER_LINK = 128,
    SWEPT_STACK = TA_STACK_SIZE - 4096, /* The rest holds the frames above the sweep, and below it. */
};

static struct connection slots[SLOTS];
static struct agreement agreements[SLOTS];
static const struct extension *const extensions[] = {&identity_commands, NULL};
static struct device device;

bool rvtee_board_entropy(uint8_t *out, size_t size) {
    TEE_GenerateRandom(out, size);
    return true;
}

/* BearSSL leaves round keys and scalars on the stack. */
__attribute__((noinline)) static void sweep_stack(void) {
    uint8_t below[SWEPT_STACK];
    crypto_wipe(below, sizeof below);
}

TEE_Result TA_CreateEntryPoint(void) {
    device.slots = slots;
    device.agreements = agreements;
    device.slot_count = SLOTS;
    device.slots_per_link = SLOTS_PER_LINK;
    device.memory_locked = true; /* Linux cannot swap secure memory. */
    device.extensions = extensions;
    device_start(&device);
    if (!device.failed_test)
        device.failed_test = signatures_selftest();
    return TEE_SUCCESS;
}

void TA_DestroyEntryPoint(void) {}

TEE_Result TA_OpenSessionEntryPoint(uint32_t types, TEE_Param parameters[TEE_NUM_PARAMS], void **session) {
    TEE_Identity client;
    if (types != TEE_PARAM_TYPES(TEE_PARAM_TYPE_VALUE_OUTPUT, TEE_PARAM_TYPE_VALUE_OUTPUT, 0, 0))
        return TEE_ERROR_BAD_PARAMETERS;
    /* With this kind of login, Linux's driver derives the identity from the caller's user id. */
    if (TEE_GetPropertyAsIdentity(TEE_PROPSET_CURRENT_CLIENT, "gpd.client.identity", &client) !=
            TEE_SUCCESS ||
        client.login != TEE_LOGIN_USER)
        return TEE_ERROR_ACCESS_DENIED;
    struct link *link = TEE_Malloc(sizeof *link, TEE_MALLOC_FILL_ZERO);
    if (!link || !identity_open_link(link, &client.uuid)) {
        TEE_Free(link);
        return TEE_ERROR_OUT_OF_MEMORY;
    }
    parameters[0].value.a = RVTEE_TA_VERSION;
    parameters[0].value.b = 0;
    parameters[1].value.a = MAX_REQUEST;
    parameters[1].value.b = MAX_RESPONSE;
    *session = link;
    return TEE_SUCCESS;
}

/* Linux's driver closes the sessions of a process that has died. */
void TA_CloseSessionEntryPoint(void *session) {
    device_drop_link(&device, session);
    TEE_Free(session);
}

/* Both buffers stay in Linux's reach during the call, which the core allows for. */
TEE_Result TA_InvokeCommandEntryPoint(void *session, uint32_t command, uint32_t types,
                                      TEE_Param parameters[TEE_NUM_PARAMS]) {
    if (command != RVTEE_TA_TRIP ||
        types != TEE_PARAM_TYPES(TEE_PARAM_TYPE_MEMREF_INPUT, TEE_PARAM_TYPE_MEMREF_OUTPUT, 0, 0))
        return TEE_ERROR_BAD_PARAMETERS;
    struct bytes request = {parameters[0].memref.buffer, parameters[0].memref.size};
    uint8_t *response = parameters[1].memref.buffer;
    if ((request.size && !request.data) || !response || parameters[1].memref.size < MAX_RESPONSE)
        return TEE_ERROR_BAD_PARAMETERS;
    parameters[1].memref.size = device_handle(&device, session, request, response);
    sweep_stack();
    return TEE_SUCCESS;
}
