/* The library's part in an exchange: each call checks its arguments, and may fail or give any result. */
#include "memory.h"

/* The keys that the library holds, as a context that is overwritten and not cleared leaves its key there. */
static unsigned keys_held;

bool crypto_has_hash(enum crypto_hash_id id) {
    return maybe();
}

bool crypto_has_cipher(enum crypto_cipher_id id) {
    return maybe();
}

bool crypto_has_curve(enum crypto_curve_id id) {
    return maybe();
}

bool crypto_has_modp(void) {
    return maybe();
}

bool crypto_random(uint8_t *out, size_t size) {
    writes_private(out, size);
    if (!IN_FIELD(out, size, DEVICE->pool) && size != HANDLE_SIZE - 4)
        make_secret(out, size);
    return maybe();
}

static struct {
    const uint8_t *a, *b;
    size_t size;
} found_equal;

bool crypto_equal(const uint8_t *a, const uint8_t *b, size_t size) {
    reads_private(a, size);
    reads_private(b, size);
    if (maybe())
        return false;
    found_equal.a = a;
    found_equal.b = b;
    found_equal.size = size;
    return true;
}

void crypto_hash_begin(struct crypto_hash *hash, enum crypto_hash_id id) {
    *hash = (struct crypto_hash){.id = (uint8_t)id};
}

/* A hash that begins with a secret is a key. The exchange hash only ends with one, and is public. */
void crypto_hash_update(struct crypto_hash *hash, const uint8_t *data, size_t size) {
    reads_private(data, size);
    if (!hash->begun)
        hash->secret = HOLDS_SECRET(data, size);
    hash->begun = true;
}

bool crypto_hash_end(struct crypto_hash *hash, uint8_t *digest) {
    size_t size = digest_size(hash->id);
    writes_private(digest, size);
    if (hash->secret)
        make_secret(digest, size);
    return maybe();
}

static bool take_key(uint8_t *key) {
    CLAIM("wiped", *key == 0);
    *key = nondet_u8();
    keys_held += *key != 0;
    return *key && maybe();
}

bool crypto_hmac_key(struct crypto_mac *mac, enum crypto_hash_id id, struct bytes key) {
    reads_private(key.data, key.size);
    return take_key(&mac->key);
}

bool crypto_cipher_key(struct crypto_cipher *cipher, enum crypto_cipher_id id, bool encrypt,
                       const uint8_t *key, const uint8_t *iv) {
    reads_private(key, 32);
    if (id < CIPHER_AES128_GCM)
        reads_private(iv, CRYPTO_MAX_BLOCK);
    return take_key(&cipher->key);
}

void crypto_mac_clear(struct crypto_mac *mac) {
    keys_held -= mac->key != 0;
    mac->key = 0;
}

void crypto_cipher_clear(struct crypto_cipher *cipher) {
    keys_held -= cipher->key != 0;
    cipher->key = 0;
}

bool crypto_curve_generate(enum crypto_curve_id id, uint8_t *scalar, uint8_t *point) {
    writes_private(scalar, crypto_field_size(id));
    writes_private(point, crypto_point_size(id));
    make_secret(scalar, crypto_field_size(id));
    return maybe();
}

bool crypto_curve_agree(enum crypto_curve_id id, const uint8_t *scalar, const uint8_t *point,
                        uint8_t *shared) {
    reads_private(scalar, crypto_field_size(id));
    reads_private(point, crypto_point_size(id));
    writes_private(shared, crypto_field_size(id));
    make_secret(shared, crypto_field_size(id));
    return maybe();
}

bool crypto_modp_prime(size_t bits, uint8_t *prime) {
    writes_private(prime, bits / 8);
    return maybe();
}

bool crypto_modp_power(struct bytes base, struct bytes exponent, struct bytes modulus, uint8_t *result) {
    reads_private(base.data, base.size);
    reads_private(exponent.data, exponent.size);
    reads_private(modulus.data, modulus.size);
    writes_private(result, modulus.size);
    if (base.data != agreements[0].generator)
        make_secret(result, modulus.size);
    return maybe();
}

bool crypto_has_mlkem(void) {
    return maybe();
}

bool crypto_mlkem_public(const uint8_t *seed, uint8_t *public_key) {
    reads_private(seed, CRYPTO_MLKEM_SEED);
    writes_private(public_key, CRYPTO_MLKEM_PUBLIC);
    return maybe();
}

bool crypto_mlkem_decapsulate(const uint8_t *seed, const uint8_t *ciphertext, uint8_t *shared) {
    reads_private(seed, CRYPTO_MLKEM_SEED);
    reads_private(ciphertext, CRYPTO_MLKEM_CIPHERTEXT);
    writes_private(shared, CRYPTO_MLKEM_SECRET);
    make_secret(shared, CRYPTO_MLKEM_SECRET);
    return maybe();
}
