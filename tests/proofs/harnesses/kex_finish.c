/* KEX_FINISH, with any arguments, after any KEX_START. */
#include "numbers.h"

/* Stands for derive_key, of which harnesses/derivation.c proves the same. */
bool any_key(const struct derivation *from, char letter, uint8_t *key, size_t size) {
    CLAIM("memory", (unsigned)from->hash < HASH_COUNT && size <= MAX_CIPHER_KEY);
    reads_private(from->secret.data, from->secret.size);
    reads_private(from->exchange_hash.data, from->exchange_hash.size);
    reads_private(from->session_id.data, from->session_id.size);
    writes_private(key, size);
    make_secret(key, size);
    return maybe();
}

static void prove(void) {
    struct call call = any_call(any_arguments());
    ASSUME(before.state == AWAIT_KEX_FINISH);
    enum kex_kind kind = AGREEMENT->kex->kind;
    bool with_mlkem = AGREEMENT->with_mlkem;
    bool finished = command_kex_finish(&call) == STATUS_OK;
    check_call(&call, NULL);
    CLAIM("states", CONNECTION->state == (finished ? AWAIT_BOTH_NEWKEYS : AWAIT_CLOSE));
    CLAIM("session-id", IMPLIES(finished, CONNECTION->session_id_size > 0));

    REACH("a first hybrid with ML-KEM in the device", finished && with_mlkem && !before.session_id_size);
    REACH("a later group exchange", finished && kind == KEX_GROUP_EXCHANGE && before.session_id_size);
    REACH("a fixed group", finished && kind == KEX_FIXED_GROUP);
}
