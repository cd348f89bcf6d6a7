/* The ephemeral key of one exchange, and the checks on the server's values. */
#ifndef FIRMWARE_AGREEMENT_H
#define FIRMWARE_AGREEMENT_H

#include "algorithms.h"
#include "config.h"
#include "protocol.h"

/* The fields of a group exchange: the sizes asked for, and the server's answer as mpint bodies. */
struct group {
    uint32_t min_bits, preferred_bits, max_bits;
    struct bytes prime, generator;
};

struct agreement {
    const struct kex_algorithm *kex; /* NULL in a free one, which is all zeros. */
    uint8_t scalar[CRYPTO_MAX_SCALAR];
    uint8_t shared[MAX_GROUP_SIZE];
    uint8_t secret[4 + 1 + MAX_GROUP_SIZE]; /* K, as it is hashed. */
    size_t secret_size;

    bool with_mlkem; /* Otherwise the host computes a hybrid's post-quantum half. */
    uint8_t mlkem_seed[CRYPTO_MLKEM_SEED], mlkem_secret[CRYPTO_MLKEM_SECRET];

    uint32_t min_bits, preferred_bits, max_bits;
    size_t value_size; /* Of each of the next three. */
    uint8_t ours[MAX_GROUP_SIZE], prime[MAX_GROUP_SIZE], generator[MAX_GROUP_SIZE];
};

enum status agreement_start(struct agreement *agreement, const struct kex_algorithm *kex,
                            const struct group *group);
/* After agreement_start for a hybrid, makes its ML-KEM key too. */
enum status agreement_start_mlkem(struct agreement *agreement, uint8_t *public_key);
/* Computes `secret` from the body of the server's string or mpint. `pq_secret` is the host's half, if any. */
enum status agreement_finish(struct agreement *agreement, struct bytes theirs, struct bytes pq_secret);

#endif
