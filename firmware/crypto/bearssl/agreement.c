/* X25519 and P-256. Finite-field groups would take seconds and kilobytes a slot, so there are none. */
#include <string.h>

#include "random.h"

enum {
    LARGEST_POINT = 65
};

static const struct curve {
    const br_ec_impl *code;
    int number;
} curves[CURVE_COUNT] = {
    [CURVE_X25519] = {&br_ec_c25519_m31, BR_EC_curve25519},
    [CURVE_P256] = {&br_ec_p256_m31, BR_EC_secp256r1},
};

bool crypto_has_curve(enum crypto_curve_id id) {
    return curves[id].code != NULL;
}

bool crypto_curve_generate(enum crypto_curve_id id, uint8_t *scalar, uint8_t *point) {
    const struct curve *curve = &curves[id];
    size_t size = crypto_field_size(id);
    /* Any 32 bytes are an X25519 key. A P-256 key must lie below the group's order. */
    return random_reseed() &&
           (id == CURVE_X25519
                ? crypto_random(scalar, size)
                : br_ec_keygen(random_generator(), curve->code, NULL, scalar, curve->number) == size) &&
           curve->code->mulgen(point, scalar, size, curve->number) == crypto_point_size(id);
}

bool crypto_curve_agree(enum crypto_curve_id id, const uint8_t *scalar, const uint8_t *point,
                        uint8_t *shared) {
    const struct curve *curve = &curves[id];
    uint8_t product[LARGEST_POINT];
    size_t size;
    memcpy(product, point, crypto_point_size(id));
    bool done =
        curve->code->mul(product, crypto_point_size(id), scalar, crypto_field_size(id), curve->number);
    size_t x = curve->code->xoff(curve->number, &size);
    memcpy(shared, product + x, size);
    crypto_wipe(product, sizeof product);
    return done;
}

bool crypto_has_modp(void) {
    return false;
}

bool crypto_modp_prime(size_t bits, uint8_t *prime) {
    (void)bits, (void)prime;
    return false;
}

bool crypto_modp_power(struct bytes base, struct bytes exponent, struct bytes modulus, uint8_t *result) {
    (void)base, (void)exponent, (void)modulus, (void)result;
    return false;
}
