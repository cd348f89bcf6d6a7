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
    const struct kex_algorithm *kex;
    uint8_t scalar[CRYPTO_MAX_SCALAR];
    uint8_t shared[MAX_GROUP_SIZE];
    uint8_t secret[4 + 1 + MAX_GROUP_SIZE]; /* K, as it is hashed. */
    size_t secret_size;

    uint32_t min_bits, preferred_bits, max_bits;
    size_t value_size; /* Of each of the next three. */
    uint8_t ours[MAX_GROUP_SIZE], prime[MAX_GROUP_SIZE], generator[MAX_GROUP_SIZE];
};

enum status agreement_start(struct agreement *agreement, const struct kex_algorithm *kex,
                            const struct group *group);
/* Computes `secret` from the body of the server's string or mpint. */
enum status agreement_finish(struct agreement *agreement, struct bytes theirs, struct bytes pq_secret);

#endif
