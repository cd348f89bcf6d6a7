/* The key exchange as protocol steps. K and the ephemeral key never outlive command_kex_finish. */
#include "commands.h"

enum {
    MESSAGE_KEXINIT = 20,
    COOKIE_SIZE = 16
};

struct transcript {
    struct bytes client_version, server_version, client_kexinit, server_kexinit, host_key, server_public;
    struct bytes pq_public, pq_secret;
};

static enum status write_public_value(struct writer *out, struct agreement *agreement, bool with_mlkem) {
    struct bytes ours = {agreement->ours, agreement->value_size};
    if (!with_mlkem) {
        if (agreement->kex->kind == KEX_CURVE)
            write_string(out, ours);
        else
            write_mpint(out, ours);
        return STATUS_OK;
    }
    /* The library works in private memory, as it may read back what it writes. */
    uint8_t public_key[CRYPTO_MLKEM_PUBLIC];
    enum status status = agreement_start_mlkem(agreement, public_key);
    if (status != STATUS_OK)
        return status;
    write_u32(out, (uint32_t)(sizeof public_key + ours.size));
    write_bytes(out, public_key, sizeof public_key);
    write_bytes(out, ours.data, ours.size);
    return STATUS_OK;
}

enum status command_kex_start(struct call *call) {
    struct group group = {0};
    const struct kex_algorithm *kex = find_kex(read_string(&call->in));
    if (!kex)
        return call->in.overrun ? STATUS_WRONG_LENGTH : STATUS_UNSUPPORTED_ALGORITHM;
    if (kex->kind == KEX_GROUP_EXCHANGE) {
        group.min_bits = read_u32(&call->in);
        group.preferred_bits = read_u32(&call->in);
        group.max_bits = read_u32(&call->in);
        group.prime = read_string(&call->in);
        group.generator = read_string(&call->in);
    }
    uint32_t with_mlkem = kex->pq_public_size && call->in.left ? read_u32(&call->in) : 0;
    if (!read_exactly(&call->in))
        return STATUS_WRONG_LENGTH;
    if (with_mlkem > 1 || (with_mlkem && !crypto_has_mlkem()))
        return STATUS_UNSUPPORTED_ALGORITHM;

    struct agreement *agreement = spare_agreement(call->device);
    if (!agreement)
        return STATUS_NO_FREE_SLOT;
    enum status status = agreement_start(agreement, kex, &group);
    if (status == STATUS_OK)
        status = write_public_value(&call->out, agreement, with_mlkem);
    if (status != STATUS_OK) {
        crypto_wipe(agreement, sizeof *agreement);
        return status;
    }
    call->connection->agreement = agreement;
    call->connection->state = AWAIT_KEX_FINISH;
    return STATUS_OK;
}

static void hash_u32(struct crypto_hash *hash, size_t value) {
    uint8_t field[4];
    store_u32(field, (uint32_t)value);
    crypto_hash_update(hash, field, sizeof field);
}

static void hash_joined(struct crypto_hash *hash, struct bytes first, struct bytes second) {
    hash_u32(hash, first.size + second.size);
    crypto_hash_update(hash, first.data, first.size);
    crypto_hash_update(hash, second.data, second.size);
}

static void hash_string(struct crypto_hash *hash, struct bytes value) {
    hash_u32(hash, value.size);
    crypto_hash_update(hash, value.data, value.size);
}

static void hash_mpint(struct crypto_hash *hash, struct bytes unsigned_number) {
    static const uint8_t sign = 0;
    struct bytes digits = without_leading_zeros(unsigned_number);
    hash_joined(hash, (struct bytes){&sign, top_bit_set(digits)}, digits);
}

/* RFC 4253 section 8, RFC 4419 section 3 and RFC 5656 section 4. */
static bool hash_transcript(const struct agreement *agreement, const struct transcript *transcript,
                            uint8_t *exchange_hash) {
    struct bytes ours = {agreement->ours, agreement->value_size};
    struct crypto_hash hash;
    crypto_hash_begin(&hash, agreement->kex->hash);
    hash_string(&hash, transcript->client_version);
    hash_string(&hash, transcript->server_version);
    hash_string(&hash, transcript->client_kexinit);
    hash_string(&hash, transcript->server_kexinit);
    hash_string(&hash, transcript->host_key);
    if (agreement->kex->kind == KEX_GROUP_EXCHANGE) {
        hash_u32(&hash, agreement->min_bits);
        hash_u32(&hash, agreement->preferred_bits);
        hash_u32(&hash, agreement->max_bits);
        hash_mpint(&hash, (struct bytes){agreement->prime, agreement->value_size});
        hash_mpint(&hash, (struct bytes){agreement->generator, agreement->value_size});
    }
    if (agreement->kex->kind == KEX_CURVE) {
        hash_joined(&hash, transcript->pq_public, ours);
        hash_string(&hash, transcript->server_public);
    } else {
        hash_mpint(&hash, ours);
        hash_mpint(&hash, transcript->server_public);
    }
    crypto_hash_update(&hash, agreement->secret, agreement->secret_size);
    return crypto_hash_end(&hash, exchange_hash);
}

static bool read_kex_names(struct bytes kexinit, struct bytes *names) {
    struct reader reader = {kexinit.data, kexinit.size, false};
    read_bytes(&reader, 1 + COOKIE_SIZE);
    *names = read_string(&reader);
    return !reader.overrun && kexinit.data[0] == MESSAGE_KEXINIT;
}

static bool lists(struct bytes names, const char *name) {
    for (size_t start = 0, end = 0; end <= names.size; end++) {
        if (end < names.size && names.data[end] != ',')
            continue;
        if (spells((struct bytes){names.data + start, end - start}, name))
            return true;
        start = end + 1;
    }
    return false;
}

static bool read_suite(struct reader *in, struct suite *suite) {
    suite->cipher = find_cipher(read_string(in));
    struct bytes mac = read_string(in);
    suite->mac = find_mac(mac);
    return suite->cipher && (suite->cipher->kind == KIND_BLOCKS ? suite->mac != NULL : mac.size == 0);
}

static enum status finish(struct call *call) {
    struct connection *connection = call->connection;
    struct agreement *agreement = connection->agreement;
    const struct kex_algorithm *kex = agreement->kex;
    struct transcript transcript;
    struct suite outbound, inbound;
    transcript.client_version = read_string(&call->in);
    transcript.server_version = read_string(&call->in);
    transcript.client_kexinit = read_string(&call->in);
    transcript.server_kexinit = read_string(&call->in);
    transcript.host_key = read_string(&call->in);
    transcript.server_public = read_string(&call->in);
    transcript.pq_public = read_string(&call->in);
    transcript.pq_secret = read_string(&call->in);
    bool outbound_known = read_suite(&call->in, &outbound);
    bool inbound_known = read_suite(&call->in, &inbound);

    struct bytes our_names, their_names;
    if (!read_exactly(&call->in) || transcript.pq_public.size != kex->pq_public_size ||
        transcript.pq_secret.size != (agreement->with_mlkem ? 0 : kex->pq_secret_size) ||
        !read_kex_names(transcript.client_kexinit, &our_names))
        return STATUS_WRONG_LENGTH;
    if (!outbound_known || !inbound_known)
        return STATUS_UNSUPPORTED_ALGORITHM;
    if (!read_kex_names(transcript.server_kexinit, &their_names))
        return STATUS_BAD_PEER_VALUE;
    enum status status = agreement_finish(agreement, transcript.server_public, transcript.pq_secret);
    if (status != STATUS_OK)
        return status;

    uint8_t digest[CRYPTO_MAX_DIGEST];
    struct bytes exchange_hash = {digest, digest_size(kex->hash)};
    if (!hash_transcript(agreement, &transcript, digest))
        return STATUS_CRYPTO_FAILED;
    /* The first exchange alone fixes the session id (RFC 4253 section 7.2) and strict KEX. */
    if (connection->session_id_size == 0) {
        struct crypto_hash hash;
        crypto_hash_begin(&hash, HASH_SHA256);
        crypto_hash_update(&hash, transcript.host_key.data, transcript.host_key.size);
        if (!crypto_hash_end(&hash, connection->first_host_key))
            return STATUS_CRYPTO_FAILED;
        memcpy(connection->session_id, digest, exchange_hash.size);
        connection->session_id_size = exchange_hash.size;
        connection->strict = lists(our_names, "kex-strict-c-v00@openssh.com") &&
                             lists(their_names, "kex-strict-s-v00@openssh.com");
    }
    struct bytes session_id = {connection->session_id, connection->session_id_size};
    struct derivation from = {
        kex->hash, {agreement->secret, agreement->secret_size}, exchange_hash, session_id};
    if (!keys_derive(&connection->out.next_keys, &from, outbound, true) ||
        !keys_derive(&connection->in.next_keys, &from, inbound, false))
        return STATUS_CRYPTO_FAILED;
    connection->out.next_keys.exchange = connection->in.next_keys.exchange = ++connection->exchanges;
    write_string(&call->out, exchange_hash);
    write_string(&call->out, session_id);
    write_u32(&call->out, connection->strict);
    return STATUS_OK;
}

static bool reads_as_zeros(const volatile void *memory, size_t size) {
    const volatile uint8_t *bytes = memory;
    unsigned seen = 0;
    for (size_t i = 0; i < size; i++)
        seen |= bytes[i];
    return seen == 0;
}

enum status command_kex_finish(struct call *call) {
    struct connection *connection = call->connection;
    enum status status = finish(call);
    crypto_wipe(connection->agreement, sizeof *connection->agreement);
    write_u32(&call->out, reads_as_zeros(connection->agreement, sizeof *connection->agreement));
    connection->agreement = NULL;
    connection->state = status == STATUS_OK ? AWAIT_BOTH_NEWKEYS : AWAIT_CLOSE;
    if (status != STATUS_OK) {
        keys_clear(&connection->out.next_keys);
        keys_clear(&connection->in.next_keys);
    }
    return status;
}

static enum status activate(struct connection *connection, struct direction *direction, enum state then) {
    keys_clear(&direction->keys);
    direction->keys = direction->next_keys;
    crypto_wipe(&direction->next_keys, sizeof direction->next_keys);
    direction->packets = 0;
    if (connection->strict)
        direction->sequence = 0;
    connection->state = connection->state == AWAIT_BOTH_NEWKEYS ? then : AWAIT_KEX_START;
    return STATUS_OK;
}

enum status command_activate_out(struct call *call) {
    return activate(call->connection, &call->connection->out, AWAIT_THEIR_NEWKEYS);
}

enum status command_activate_in(struct call *call) {
    /* Keys change between packets, and a head already read belongs to the old ones. */
    if (call->connection->head.known)
        return STATUS_WRONG_STATE;
    return activate(call->connection, &call->connection->in, AWAIT_OUR_NEWKEYS);
}
