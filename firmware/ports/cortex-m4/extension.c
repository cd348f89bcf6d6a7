/* The core behind one L0 command: gathers a request from fragments, and hands its response out in fragments.
 *
 * A token has one host at a time, so there is one link. A message is wiped as soon as it has been used. */
#include "device.h"
#include "fragments.h"
#include "rvtee_extension.h"

enum {
    SLOTS = 4,
    OWN_FRAMES = 128, /* The stack of rvtee_extension and sweep_stack themselves. */
    SWEPT_WORDS = (RVTEE_EXTENSION_STACK - OWN_FRAMES) / 4,
    PAINT = 0x5AC35AC3,
};

static struct connection slots[SLOTS];
static struct agreement agreements[SLOTS];
static struct device device;
static struct link host;
static uint32_t stack_peak;

/* A message of `size` bytes, of which `moved` have crossed the link. */
struct transfer {
    size_t size, moved;
};

static struct transfer incoming, outgoing;
static uint8_t request_bytes[MAX_REQUEST], response_bytes[MAX_RESPONSE];

static void forget(struct transfer *transfer, uint8_t *bytes) {
    crypto_wipe(bytes, transfer->size);
    *transfer = (struct transfer){0, 0};
}

static void forget_messages(void) {
    forget(&incoming, request_bytes);
    forget(&outgoing, response_bytes);
}

static enum fragment_status info(struct writer *out) {
    write_u32(out, FRAGMENTS_MAGIC);
    write_u32(out, FRAGMENTS_VERSION);
    write_u32(out, MAX_REQUEST);
    write_u32(out, MAX_RESPONSE);
    write_u32(out, stack_peak);
    return FRAGMENT_OK;
}

static enum fragment_status reset(void) {
    forget_messages();
    device_drop_link(&device, &host);
    crypto_wipe(device.work, sizeof device.work);
    return FRAGMENT_OK;
}

static enum fragment_status hand_out(struct writer *out) {
    size_t left = outgoing.size - outgoing.moved, size = left < out->left ? left : out->left;
    write_bytes(out, response_bytes + outgoing.moved, size);
    outgoing.moved += size;
    if (outgoing.moved == outgoing.size)
        forget(&outgoing, response_bytes);
    return FRAGMENT_OK;
}

static enum fragment_status put(struct reader *in, struct writer *out) {
    uint32_t total = read_u32(in), offset = read_u32(in);
    if (in->overrun || total > MAX_REQUEST || offset > total || in->left > total - offset)
        return FRAGMENT_MALFORMED;
    if (offset == 0) {
        forget_messages();
        incoming.size = total;
    }
    if (total != incoming.size || offset != incoming.moved)
        return FRAGMENT_OUT_OF_TURN;
    memcpy(request_bytes + offset, in->next, in->left);
    incoming.moved += in->left;
    if (incoming.moved < total)
        return FRAGMENT_OK;
    outgoing.size = device_handle(&device, &host, (struct bytes){request_bytes, total}, response_bytes);
    forget(&incoming, request_bytes);
    write_u32(out, (uint32_t)outgoing.size);
    return hand_out(out);
}

static enum fragment_status get(struct reader *in, struct writer *out) {
    uint32_t offset = read_u32(in);
    if (!read_exactly(in))
        return FRAGMENT_MALFORMED;
    return outgoing.size && offset == outgoing.moved ? hand_out(out) : FRAGMENT_OUT_OF_TURN;
}

__attribute__((noinline)) static enum fragment_status answer(struct reader *in, struct writer *out) {
    if (!device.slots) {
        device.slots = slots;
        device.agreements = agreements;
        device.slot_count = device.slots_per_link = SLOTS;
        device.memory_locked = true; /* The chip has no swap. */
        device_start(&device);
    }
    switch (read_u32(in)) {
    case FRAGMENT_INFO:
        return read_exactly(in) ? info(out) : FRAGMENT_MALFORMED;
    case FRAGMENT_RESET:
        return read_exactly(in) ? reset() : FRAGMENT_MALFORMED;
    case FRAGMENT_PUT:
        return put(in, out);
    case FRAGMENT_GET:
        return get(in, out);
    default:
        return FRAGMENT_MALFORMED;
    }
}

/* Paints over the stack below the caller, where BearSSL leaves round keys and scalars. Returns how much of
 * the last coat had been written over. */
__attribute__((noinline)) static uint32_t sweep_stack(void) {
    volatile uint32_t below[SWEPT_WORDS];
    __asm__ volatile("" : "=m"(below)); /* What earlier calls left there is its value. */
    uint32_t untouched = 0;
    while (untouched < SWEPT_WORDS && below[untouched] == PAINT)
        untouched++;
    for (uint32_t i = untouched; i < SWEPT_WORDS; i++)
        below[i] = PAINT;
    return RVTEE_EXTENSION_STACK - 4 * untouched;
}

uint16_t rvtee_extension(uint16_t request_size, const uint8_t *request, uint16_t *response_size,
                         uint8_t *response) {
    struct reader in = {request, request_size, false};
    struct writer out = {response, RVTEE_EXTENSION_PAYLOAD, false};
    sweep_stack();
    enum fragment_status status = answer(&in, &out);
    uint32_t used = sweep_stack();
    if (used > stack_peak)
        stack_peak = used;
    *response_size = (uint16_t)(RVTEE_EXTENSION_PAYLOAD - out.left);
    return (uint16_t)status;
}
