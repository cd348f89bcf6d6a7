/* Memory as the proofs see it: where bytes go, and not what they are.
 *
 * A copy checks its bounds and moves no data, and whatever is read later may have any value. That covers
 * every content at once, and costs the same at any size. One secret byte and one byte of the request are
 * followed. CBMC chooses them freely, so what holds of these two holds of all. */
#include "claims.h"

#include "commands.h"

#ifndef SLOTS
#define SLOTS 1
#endif
#define OFFSET(pointer) ((size_t)__CPROVER_POINTER_OFFSET(pointer))
#define SAME_OBJECT __CPROVER_same_object
#define COVERS(at, size, byte) (SAME_OBJECT(at, byte) & (OFFSET(byte) - OFFSET(at) < (size)))
#define WITHIN(at, size, area, area_size)                                                                    \
    (SAME_OBJECT(at, area) & ((size) <= (area_size)) & (OFFSET(at) - OFFSET(area) <= (area_size) - (size)))
#define IN_FIELD(at, size, field) WITHIN(at, size, &(field), sizeof(field))
#define HOLDS_SECRET(at, size) (secret != NULL & COVERS(at, size, secret))
#define IS_FIELD(at, size, field) ((const void *)(at) == &(field) && (size) == sizeof(field))

/* All start with any content: the arrays are defined nowhere, and the device is a local of main. */
extern struct connection slots[SLOTS];
extern struct agreement agreements[SLOTS];
static struct device *DEVICE;

static void prove(void);

int main(void) {
    struct device any_device;
    DEVICE = &any_device;
    prove();
}

/* CBMC's own checks are for the core. Here they would only cost time. */
#pragma CPROVER check push
#pragma CPROVER check disable "pointer"
#pragma CPROVER check disable "pointer-primitive"
#pragma CPROVER check disable "signed-overflow"

/* Shared memory starts past the end of an object, so any access that avoids this file is out of bounds. */
static uint8_t before_request[1], before_response[1];
#define REQUEST (before_request + 1)
#define RESPONSE (before_response + 1)
static size_t request_size, watched_request_byte;
static bool fetched;

/* Where the secret byte is, or NULL. It may follow a copy or stay behind. */
static const uint8_t *secret;

/* A harness may look at each copy. */
static void copying(const uint8_t *to, const uint8_t *from, size_t size);

static void make_secret(const uint8_t *at, size_t size) {
    size_t index = nondet_size() & 0xffffff; /* No buffer is larger. */
    secret = index < size ? at + index : secret;
}

/* These tell where the bytes from `start` to `end` lie, and are macros because each call costs CBMC time. */
#define SPANS(type, field)                                                                                   \
    (start >= offsetof(type, field) & end <= offsetof(type, field) + sizeof(((type *)0)->field))
#define IN_SLOT(field) SPANS(struct connection, field)
#define IN_AGREEMENT(field) SPANS(struct agreement, field)
#define IN_EPHEMERAL_SECRET                                                                                  \
    (IN_AGREEMENT(scalar) | IN_AGREEMENT(shared) | IN_AGREEMENT(secret) | IN_AGREEMENT(mlkem_seed) |         \
     IN_AGREEMENT(mlkem_secret))
#define IN_BUFFER_OF_AGREEMENT                                                                               \
    (IN_EPHEMERAL_SECRET | IN_AGREEMENT(ours) | IN_AGREEMENT(prime) | IN_AGREEMENT(generator))
#define IN_BUFFER_OF_SLOT                                                                                    \
    (IN_SLOT(handle) | IN_SLOT(session_id) | IN_SLOT(first_host_key) | IN_SLOT(head.bytes) |                 \
     IN_SLOT(out.next_keys.nonce) | IN_SLOT(in.next_keys.nonce) | IN_SLOT(out.keys.nonce) |                  \
     IN_SLOT(in.keys.nonce))

/* CBMC knows only the bounds of whole objects, and a buffer must not spill into the field beside it. */
static void reads_private(const void *at, size_t size) {
    bool in_second_slot = SLOTS > 1 && SAME_OBJECT(at, slots) && OFFSET(at) >= sizeof *slots;
    uint32_t start = (uint32_t)(OFFSET(at) - (in_second_slot ? sizeof *slots : 0)),
             end = start + (uint32_t)size;
    CLAIM("shared-memory", !SAME_OBJECT(at, REQUEST) & !SAME_OBJECT(at, RESPONSE));
    CLAIM("memory",
          size == 0 | ((OFFSET(at) | size) >> 24 == 0 & __CPROVER_r_ok(at, size) &
                       (!SAME_OBJECT(at, DEVICE) | SPANS(struct device, work) | SPANS(struct device, pool)) &
                       (!SAME_OBJECT(at, slots) | IN_BUFFER_OF_SLOT) &
                       (!SAME_OBJECT(at, agreements) | IN_BUFFER_OF_AGREEMENT)));
}

static void reads(const void *at, size_t size) {
    if (!SAME_OBJECT(at, REQUEST)) {
        reads_private(at, size);
        return;
    }
    CLAIM("memory", WITHIN(at, size, REQUEST, request_size));
    bool fetches = COVERS(at, size, REQUEST + watched_request_byte);
    CLAIM("shared-memory", !(fetches & fetched));
    fetched |= fetches;
}

static bool identity_written;

static void writes_private(const void *at, size_t size) {
    reads_private(at, size);
    identity_written |= IN_FIELD(at, 1, slots[0].session_id) | IN_FIELD(at, 1, slots[0].first_host_key);
}

void *memcpy(void *to, const void *from, size_t size) {
    reads(from, size);
    if (SAME_OBJECT(to, RESPONSE)) {
        CLAIM("memory", WITHIN(to, size, RESPONSE, MAX_RESPONSE));
        CLAIM("no-secret-out", !HOLDS_SECRET(from, size));
    } else {
        writes_private(to, size);
    }
    CLAIM("memory", size == 0 || !(COVERS(from, size, to) | COVERS(to, size, from)));
    if (HOLDS_SECRET(from, size))
        make_secret(to, size);
    copying(to, from, size);
    return to;
}

int memcmp(const void *a, const void *b, size_t size) {
    reads_private(a, size);
    reads_private(b, size);
    CLAIM("no-secret-out", !HOLDS_SECRET(a, size) & !HOLDS_SECRET(b, size));
    return (int)up_to(2) - 1;
}

/* Stands for load_u32. */
uint32_t any_u32(const volatile uint8_t *at) {
    reads((const uint8_t *)at, 4);
    CLAIM("no-secret-out", !HOLDS_SECRET((const uint8_t *)at, 4));
    return nondet_u32();
}

static bool wipe_part(void *at, size_t size, struct connection *slot, struct agreement *agreement) {
    if (IS_FIELD(at, size, *slot))
        *slot = (struct connection){0};
    else if (IS_FIELD(at, size, *agreement))
        *agreement = (struct agreement){0};
    else if (IS_FIELD(at, size, slot->out.keys))
        slot->out.keys = (struct keys){0};
    else if (IS_FIELD(at, size, slot->out.next_keys))
        slot->out.next_keys = (struct keys){0};
    else if (IS_FIELD(at, size, slot->in.keys))
        slot->in.keys = (struct keys){0};
    else if (IS_FIELD(at, size, slot->in.next_keys))
        slot->in.next_keys = (struct keys){0};
    else
        return false;
    return true;
}

void crypto_wipe(void *at, size_t size) {
    if (!wipe_part(at, size, &slots[0], &agreements[0]) &&
        !(SLOTS > 1 && wipe_part(at, size, &slots[SLOTS - 1], &agreements[SLOTS - 1])))
        writes_private(at, size);
    if (HOLDS_SECRET(at, size))
        secret = NULL;
}

/* Chooses a request's size, and the byte of it that is followed. */
static struct bytes any_request(size_t most) {
    request_size = up_to(most);
    watched_request_byte = up_to(MAX_REQUEST);
    return (struct bytes){REQUEST, request_size};
}

#pragma CPROVER check pop
