/* The invariant of a connection. Each command's harness starts from any state that meets it. */
#include "primitives.h"

#include "agreement.c"
#include "algorithms.c"
#include "exchange.c"
#include "keys.c"
#include "packets.c"

#define CONNECTION (&slots[0])
/* The one that the connection holds, or else a free one. */
#define AGREEMENT (&agreements[0])

#pragma CPROVER check push
#pragma CPROVER check disable "pointer"
#pragma CPROVER check disable "pointer-primitive"
#pragma CPROVER check disable "signed-overflow"

/* A copy of any row of the table, which costs CBMC far less than a pointer into it. */
static struct kex_algorithm chosen_kex;

static unsigned contexts_of(const struct keys *keys) {
    return (keys->cipher.key != 0) + (keys->length_cipher.key != 0) + (keys->mac.key != 0);
}

static unsigned all_contexts(const struct connection *slot) {
    return contexts_of(&slot->out.keys) + contexts_of(&slot->out.next_keys) + contexts_of(&slot->in.keys) +
           contexts_of(&slot->in.next_keys);
}

static bool are_blank(const struct keys *keys) {
    return keys->protection == PROTECT_NONE && keys->tag_size == 0 && contexts_of(keys) == 0;
}

static bool are_loaded(const struct keys *keys) {
    bool hmac = keys->protection == PROTECT_ENCRYPT_AND_MAC || keys->protection == PROTECT_ENCRYPT_THEN_MAC;
    bool aead = keys->protection == PROTECT_GCM || keys->protection == PROTECT_CHACHA;
    return (hmac || aead) && keys->cipher.key && (keys->mac.key != 0) == hmac &&
           (keys->length_cipher.key != 0) == (keys->protection == PROTECT_CHACHA) &&
           (keys->block_size == 8 || keys->block_size == 16) &&
           (aead ? keys->tag_size == CRYPTO_TAG
                 : keys->tag_size >= 12 && keys->tag_size <= CRYPTO_MAX_DIGEST);
}

static bool direction_is_sound(const struct direction *direction, bool awaits_keys) {
    return (are_blank(&direction->keys) || are_loaded(&direction->keys)) &&
           (awaits_keys ? are_loaded(&direction->next_keys) : are_blank(&direction->next_keys));
}

static bool head_is_sound(const struct connection *slot) {
    const struct keys *keys = &slot->in.keys;
    bool field_counts = keys->protection <= PROTECT_ENCRYPT_AND_MAC;
    size_t block = keys->protection == PROTECT_NONE ? 8 : keys->block_size;
    return !slot->head.known ||
           (slot->head.length >= 5 && slot->head.length <= MAX_PACKET &&
            ((slot->head.length + 4 * field_counts) & (block - 1)) == 0 && slot->in.packets < UINT32_MAX);
}

static bool agreement_is_sound(const struct agreement *agreement, bool under_way) {
    if (!under_way)
        return agreement->kex == NULL && agreement->value_size == 0 && !agreement->with_mlkem;
    if (agreement->kex != &chosen_kex || (agreement->with_mlkem && !agreement->kex->pq_public_size))
        return false;
    return agreement->kex->kind == KEX_CURVE
               ? agreement->value_size == crypto_point_size(agreement->kex->curve)
               : agreement->value_size >= 1 && agreement->value_size <= MAX_GROUP_SIZE;
}

static bool is_sound(const struct connection *slot) {
    enum state state = slot->state;
    return (unsigned)state <= AWAIT_CLOSE && slot->session_id_size <= CRYPTO_MAX_DIGEST &&
           direction_is_sound(&slot->out, state == AWAIT_BOTH_NEWKEYS || state == AWAIT_OUR_NEWKEYS) &&
           direction_is_sound(&slot->in, state == AWAIT_BOTH_NEWKEYS || state == AWAIT_THEIR_NEWKEYS) &&
           head_is_sound(slot) && slot->agreement == (state == AWAIT_KEX_FINISH ? AGREEMENT : NULL) &&
           agreement_is_sound(AGREEMENT, state == AWAIT_KEX_FINISH) && DEVICE->pool_left <= PADDING_POOL;
}

/* Between commands, the only secrets outside the library are the nonces and an ephemeral key in use. */
static bool secret_is_in_place(void) {
    const struct connection *slot = CONNECTION;
    uint32_t start = (uint32_t)OFFSET(secret), end = start + 1;
    return secret == NULL ||
           (SAME_OBJECT(secret, AGREEMENT) && slot->state == AWAIT_KEX_FINISH && IN_EPHEMERAL_SECRET) ||
           (SAME_OBJECT(secret, slot) && ((IN_SLOT(out.keys.nonce) && slot->out.keys.protection) ||
                                          (IN_SLOT(in.keys.nonce) && slot->in.keys.protection) ||
                                          (IN_SLOT(out.next_keys.nonce) && slot->out.next_keys.protection) ||
                                          (IN_SLOT(in.next_keys.nonce) && slot->in.next_keys.protection)));
}

static struct {
    struct direction out, in;
    enum state state;
    size_t session_id_size;
    bool strict;
} before;

static struct call any_call(struct bytes fields) {
    struct connection *slot = CONNECTION;
    /* So a command that reached for another connection, or its agreement, would fail its proof. */
    DEVICE->slots = NULL;
    DEVICE->agreements = NULL;
    chosen_kex = ANY_OF(kexes);
    slot->agreement = maybe() ? AGREEMENT : NULL;
    AGREEMENT->kex = maybe() ? &chosen_kex : NULL;
    AGREEMENT->with_mlkem = maybe();
    slot->head.known = maybe();
    slot->strict = maybe();
    slot->out.ended = maybe();
    slot->in.ended = maybe();
    ASSUME(is_sound(slot));
    keys_held = all_contexts(slot);
    make_secret((const uint8_t *)slot, sizeof *slot);
    make_secret((const uint8_t *)AGREEMENT, sizeof *AGREEMENT);
    ASSUME(secret_is_in_place());
    before.out = slot->out;
    before.in = slot->in;
    before.state = slot->state;
    before.session_id_size = slot->session_id_size;
    before.strict = slot->strict;
    return (struct call){DEVICE, NULL, slot, {fields.data, fields.size}, {RESPONSE + 4, MAX_RESPONSE - 4}};
}

static uint64_t counter_in(const uint8_t *nonce) {
    uint64_t counter = 0;
    for (size_t i = CRYPTO_GCM_NONCE - 8; i < CRYPTO_GCM_NONCE; i++)
        counter = counter << 8 | nonce[i];
    return counter;
}

static bool same_keys(const struct keys *a, const struct keys *b) {
    return a->protection == b->protection && a->cipher.key == b->cipher.key && a->mac.key == b->mac.key &&
           a->length_cipher.key == b->length_cipher.key;
}

static bool is_untouched(const struct direction *now, const struct direction *then) {
    return same_keys(&now->keys, &then->keys) &&
           counter_in(now->keys.nonce) == counter_in(then->keys.nonce) && now->sequence == then->sequence &&
           now->packets == then->packets && now->ended == then->ended;
}

/* What every command must leave. `changed` is the direction that it works on, if any. */
static void check_call(const struct call *call, const struct direction *changed) {
    const struct connection *slot = CONNECTION;
    CLAIM("invariant", is_sound(slot));
    CLAIM("memory", !call->out.overrun);
    CLAIM("wiped", secret_is_in_place());
    CLAIM("wiped", keys_held == all_contexts(slot));
    CLAIM("nonces", changed == &slot->out || is_untouched(&slot->out, &before.out));
    CLAIM("nonces", changed == &slot->in || is_untouched(&slot->in, &before.in));
    CLAIM("session-id", IMPLIES(before.session_id_size, !identity_written && slot->strict == before.strict &&
                                                            slot->session_id_size == before.session_id_size));
}

#pragma CPROVER check pop
