/* The contexts of the backend on BearSSL. None points into itself, so each may be moved. */
#ifndef FIRMWARE_BACKEND_H
#define FIRMWARE_BACKEND_H

#include <bearssl.h>

/* SHA-1 is here only for the published vector that tests the key derivation. */
#define CRYPTO_HAS_HMAC(id) ((id) != HASH_SHA1 && crypto_has_hash(id))

struct crypto_hash {
    br_hash_compat_context context;
};

struct crypto_mac {
    br_hmac_key_context key;
};

struct crypto_cipher {
    union {
        struct {
            br_aes_ct_ctrcbc_keys keys; /* BearSSL's only CTR whose counter has all 128 bits. */
            uint8_t counter[16];
        } ctr;
        br_aes_ct_ctr_keys gcm;
        uint8_t chacha_key[32];
    };
};

#endif
