/* Hashes, random numbers and wiping from libcrypto: what holds no traffic key. */
#include "hashes.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

const char *const hash_names[HASH_COUNT] = {
    [HASH_MD5] = "MD5",       [HASH_SHA1] = "SHA1",     [HASH_SHA256] = "SHA256",
    [HASH_SHA384] = "SHA384", [HASH_SHA512] = "SHA512",
};

static EVP_MD *hashes[HASH_COUNT];

bool hashes_start(void) {
    if (!OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG | OPENSSL_INIT_NO_LOAD_CRYPTO_STRINGS, NULL))
        return false;
    for (enum crypto_hash_id id = 0; id < HASH_COUNT; id++)
        hashes[id] = EVP_MD_fetch(NULL, hash_names[id], NULL);
    return true;
}

bool crypto_has_hash(enum crypto_hash_id id) {
    return hashes[id] != NULL;
}

bool crypto_random(uint8_t *out, size_t size) {
    return RAND_priv_bytes(out, (int)size) == 1;
}

void crypto_wipe(void *secret, size_t size) {
    OPENSSL_cleanse(secret, size);
}

bool crypto_equal(const uint8_t *a, const uint8_t *b, size_t size) {
    return CRYPTO_memcmp(a, b, size) == 0;
}

static void hash_clear(struct crypto_hash *hash) {
    EVP_MD_CTX_free(hash->context);
    hash->context = NULL;
}

void crypto_hash_begin(struct crypto_hash *hash, enum crypto_hash_id id) {
    hash->context = EVP_MD_CTX_new();
    if (hash->context && !EVP_DigestInit_ex2(hash->context, hashes[id], NULL))
        hash_clear(hash);
}

void crypto_hash_update(struct crypto_hash *hash, const uint8_t *data, size_t size) {
    if (hash->context && !EVP_DigestUpdate(hash->context, data, size))
        hash_clear(hash);
}

bool crypto_hash_end(struct crypto_hash *hash, uint8_t *digest) {
    bool done = hash->context && EVP_DigestFinal_ex(hash->context, digest, NULL);
    hash_clear(hash);
    return done;
}
