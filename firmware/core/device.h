/* The core as a port sees it: requests in, responses out, with no I/O and no allocation.
 *
 * A request and a response may lie in memory that a hostile host shares. The core copies each request
 * byte before it looks at it, never reads a response back, and writes there only what may be public.
 *
 * For SEAL and OPEN the response may run over the request, if that starts its packets MAX_RESPONSE -
 * MAX_BATCH bytes further on: each packet is read before it is written, and all together grow by no more. */
#ifndef FIRMWARE_DEVICE_H
#define FIRMWARE_DEVICE_H

#include "agreement.h"
#include "keys.h"

enum {
    MIN_PADDING = 4,
    MAX_PADDING = MIN_PADDING + CRYPTO_MAX_BLOCK - 1,
    MAX_PAYLOAD = MAX_PACKET - 1 - MAX_PADDING,
    MAX_PACKET_OVERHEAD = LENGTH_FIELD + 1 + MAX_PADDING + CRYPTO_MAX_DIGEST,
    MAX_FIXED_FIELDS = 64,
    MAX_REQUEST = MAX_FIXED_FIELDS + MAX_BATCH + 4 * MAX_FRAMES,
    MAX_RESPONSE = MAX_FIXED_FIELDS + MAX_BATCH + (MAX_PACKET_OVERHEAD + FRAME_RECORD_SIZE) * MAX_FRAMES,
};

/* One host. It starts as zeros, and stays at one address until device_drop_link. */
struct link {
    uint32_t connections;
    uint64_t busy_ns; /* Kept by the port, if it has a clock. */
    uint32_t user;    /* Set by the port, if it has users. */
    void *extension_state;
    struct chains *chains; /* Kept by the seal commands. */
};

enum state {
    AWAIT_KEX_START,
    AWAIT_KEX_FINISH,
    AWAIT_BOTH_NEWKEYS,
    AWAIT_OUR_NEWKEYS,
    AWAIT_THEIR_NEWKEYS,
    AWAIT_CLOSE,
};

struct direction {
    struct keys keys, next_keys;
    uint32_t sequence;
    uint32_t packets; /* Under the present keys. */
    uint64_t all_packets;
    bool ended;
};

/* The start of an inbound packet whose rest has not arrived. It is unverified, so it stays here. */
struct head {
    bool known;
    uint32_t length;
    uint8_t bytes[CRYPTO_MAX_BLOCK];
};

struct connection {
    struct link *owner; /* NULL in a free slot. */
    uint8_t handle[HANDLE_SIZE];
    enum state state;
    uint32_t exchanges;
    bool strict;
    size_t session_id_size;
    uint8_t session_id[CRYPTO_MAX_DIGEST];
    uint8_t first_host_key[32]; /* SHA-256 of the host key that the session id covers. */
    uint32_t logins;            /* Signed with identity keys. */
    struct direction out, in;
    struct head head;
    struct agreement *agreement; /* In AWAIT_KEX_FINISH, one of the device's. Otherwise NULL. */
};

struct frame {
    uint32_t length;
    uint8_t padding;
    bool verified;
};

/* Starts as zeros. The port sets the first six fields and calls device_start. */
struct device {
    struct connection *slots; /* Zeros. Those from `slots_used` on have never been touched. */
    /* As many, and likewise. One is ten times a slot's size, so a connection holds one only in an exchange.
     */
    struct agreement *agreements;
    uint32_t slot_count, slots_per_link;
    bool memory_locked; /* No secret can be swapped out. The port keeps this true to the facts. */
    const struct extension *const *extensions; /* Ends with NULL, or stays NULL. */

    bool stack_is_dirty; /* Set by a command that handles long-lived secrets, for the port to wipe. */
    uint32_t slots_used, agreements_used;
    const char *failed_test;
    bool derivation_ok;
    size_t pool_left;
    uint8_t pool[PADDING_POOL];
    struct frame frames[MAX_FRAMES];
    uint8_t work[MAX_BATCH];
};

/* Runs the known-answer tests. After a failure, every request is answered with the test's name. */
void device_start(struct device *device);

/* Returns the size of the response, which has room for MAX_RESPONSE bytes. It may overlap the request only as
 * the top of this file says. */
size_t device_handle(struct device *device, struct link *link, struct bytes request, uint8_t *response);

/* Wipes every connection of a host that has gone. */
void device_drop_link(struct device *device, struct link *link);

#endif
