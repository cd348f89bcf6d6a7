/* The core with no port around it, and connections keyed so that each opens what it seals. */
#include <stdio.h>
#include <stdlib.h>

#include "device.h"

#define CHECK(fact) ((fact) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #fact), abort()))
#define TEXT(name) ((struct bytes){(const uint8_t *)(name), strlen(name)})

enum {
    MODES = 7,
    SEALED_AT = 16
};

static struct connection slots[3];
static struct agreement agreements[3];
static struct device device;
static struct link host;
static uint8_t response[MAX_RESPONSE];
static size_t response_size;

/* Each request gets a block of its exact size, so that AddressSanitizer sees any overrun. */
static inline enum status ask(uint32_t command, const struct connection *on, const uint8_t *fields,
                              size_t size) {
    size_t total = 4 + (on ? (size_t)HANDLE_SIZE : 0) + size;
    uint8_t *request = malloc(total);
    struct writer out = {request, total, false};
    write_u32(&out, command);
    if (on)
        write_bytes(&out, on->handle, HANDLE_SIZE);
    write_bytes(&out, fields, size);
    response_size = device_handle(&device, &host, (struct bytes){request, total}, response);
    free(request);
    return load_u32(response);
}

/* Drops every connection and makes one. Mode 0 has no keys. */
static inline struct connection *loopback(unsigned mode) {
    static const char *const suites[MODES][2] = {{"", ""},
                                                 {"aes128-gcm@openssh.com", ""},
                                                 {"chacha20-poly1305@openssh.com", ""},
                                                 {"aes128-ctr", "hmac-sha2-512"},
                                                 {"aes256-ctr", "hmac-sha2-256-etm@openssh.com"},
                                                 {"3des-cbc", "hmac-md5-96"},
                                                 {"aes128-cbc", "hmac-sha2-512-etm@openssh.com"}};
    if (!device.slots) {
        device.slots = slots;
        device.agreements = agreements;
        device.slot_count = device.slots_per_link = sizeof slots / sizeof *slots;
        device_start(&device);
    }
    device_drop_link(&device, &host);
    CHECK(ask(COMMAND_CONNECT, NULL, NULL, 0) == STATUS_OK);
    if (mode == 0)
        return slots;
    struct suite suite = {find_cipher(TEXT(suites[mode][0])), find_mac(TEXT(suites[mode][1]))};
    struct derivation from = {HASH_SHA256, TEXT("K"), TEXT("H"), TEXT("id")};
    CHECK(keys_derive(&slots->out.keys, &from, suite, true));
    CHECK(keys_derive(&slots->in.keys, &from, suite, true));
    /* The inbound side has the outbound keys, and must be turned round to decrypt. */
    uint8_t key[MAX_CIPHER_KEY], iv[CRYPTO_MAX_BLOCK];
    if (suite.cipher->kind != KIND_CHACHA) {
        CHECK(derive_key(&from, 'A', iv, sizeof iv) && derive_key(&from, 'C', key, sizeof key));
        crypto_cipher_clear(&slots->in.keys.cipher);
        CHECK(crypto_cipher_key(&slots->in.keys.cipher, suite.cipher->id, false, key, iv));
    }
    return slots;
}
