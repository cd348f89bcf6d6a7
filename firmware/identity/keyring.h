/* The store's format, which docs/device-protocol.md describes. Names, policies and public keys are in the
 * clear, under the tag that seals the private keys. */
#ifndef FIRMWARE_KEYRING_H
#define FIRMWARE_KEYRING_H

#include "key_protocol.h"
#include "protocol.h"
#include "wire.h"

enum {
    SALT_SIZE = 32,
    SEALING_KEY_SIZE = 32,
    PIN_CHECK_SIZE = 32,
    CHECKSUM_SIZE = 32,
};

/* What a PIN gives. It opens one store, and every later state of that store. */
struct sealing {
    uint32_t cost; /* scrypt's log2 N. It is 0 while there is no key. */
    uint8_t salt[SALT_SIZE];
    uint8_t key[SEALING_KEY_SIZE];
    uint8_t pin_check[PIN_CHECK_SIZE];
};

struct policy {
    uint32_t purpose, allow_presented;
    struct bytes hosts; /* Fingerprints, end to end. With none, any host will do. */
};

struct record {
    struct bytes name;
    struct policy policy;
    struct bytes public_key;  /* As SSH writes it. */
    struct bytes private_key; /* PKCS#8. Empty until the keyring is unsealed. */
};

/* Starts as zeros. The records point into `file`. */
struct keyring {
    uint8_t *file;
    size_t size;
    uint32_t cost;
    struct bytes salt, pin_check, nonce, listing, secrets, tag, checksum;
    struct record *records;
    size_t count;
};

static inline bool same(struct bytes a, struct bytes b) {
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

/* `sealing` comes with its cost and salt. */
enum status sealing_derive(struct sealing *sealing, struct bytes pin);
bool sealing_fits(const struct sealing *sealing, const struct keyring *keyring);

struct policy read_policy(struct reader *in);
/* Checks the name and the policy. */
enum status record_check(const struct record *record);

/* Clear the keyring afterwards, whatever the result. */
enum status keyring_load(struct keyring *keyring, int folder, bool before_write);
enum status keyring_unseal(struct keyring *keyring, const struct sealing *sealing);
const struct record *keyring_find(const struct keyring *keyring, struct bytes name);
/* Writes the records of an unsealed keyring, with one `added` or one of them `dropped`, or neither. */
enum status keyring_save(const struct keyring *keyring, const struct record *added,
                         const struct record *dropped, const struct sealing *sealing, int folder);
void keyring_clear(struct keyring *keyring);

#endif
