// A traffic key passes through here once, on its way to the token, and no copy stays.
#include "on_token.hpp"

#include <optional>
#include <utility>

#include <arpa/inet.h>

#include "known_answers.hpp"

extern "C" {
#include "hashes.h"
#include "protocol.h"
}

using namespace secube::stock;

namespace {

std::optional<Token> token;
std::optional<SessionKeys> keys;
std::string lost, refused;

// Only the loading of keys can be refused and leave the token's state known: the core then drops them all.
enum class OnRefusal {
    give_up,
    go_on
};

template <typename Work> bool attempt(OnRefusal policy, Work work) noexcept {
    if (!lost.empty())
        return false;
    try {
        work();
        return true;
    } catch (const Refusal &refusal) {
        (policy == OnRefusal::go_on && refusal.status == out_of_memory ? refused : lost) = refusal.what();
    } catch (const std::exception &failure) {
        lost = failure.what();
    }
    return false;
}

std::size_t key_size(crypto_cipher_id id) {
    return id == CIPHER_AES128_CTR ? 16 : id == CIPHER_AES192_CTR ? 24 : id == CIPHER_AES256_CTR ? 32 : 0;
}

} // namespace

namespace secube::bridge {

void open_token(const bridge_opening &opening) noexcept {
    attempt(OnRefusal::give_up, [&] {
        token.emplace(opening.mount, std::chrono::milliseconds(opening.timeout_ms));
        token->login({opening.pin, sizeof opening.pin}, false);
        token->algorithms();
        check_known_answers(*token, keys.emplace(*token));
    });
}

void close_token() noexcept {
    // After a failure that the token has survived, its keys can still be deleted.
    if (keys) {
        const bool failed = !std::exchange(lost, {}).empty();
        attempt(OnRefusal::give_up, [=] { failed ? void(keys.emplace(*token)) : keys->settle(); });
    }
    keys.reset();
    token.reset();
}

std::size_t review(std::uint8_t *response, std::size_t size) noexcept {
    attempt(OnRefusal::give_up, [] { keys->settle(); });
    const std::string text = lost.empty() ? std::exchange(refused, {}) : lost;
    if (text.empty())
        return size;
    constexpr std::size_t status_size = 4, longest_text = 1024;
    const std::uint32_t status = htonl(lost.empty() ? STATUS_TOKEN_REFUSED : STATUS_TOKEN_LOST);
    std::memcpy(response, &status, status_size);
    return status_size + text.copy(reinterpret_cast<char *>(response + status_size), longest_text);
}

} // namespace secube::bridge

bool crypto_start(void) {
    return hashes_start();
}

bool crypto_has_cipher(crypto_cipher_id id) {
    return key_size(id) != 0;
}

bool crypto_cipher_key(crypto_cipher *cipher, crypto_cipher_id id, bool, const uint8_t *key,
                       const uint8_t *iv) {
    return crypto_has_cipher(id) && attempt(OnRefusal::go_on, [=] {
               const KeyId stored = keys->add({key, key_size(id)});
               try {
                   // CTR is its own inverse.
                   cipher->context = token->begin(aes, aes_ctr_encrypt, stored);
               } catch (const Refusal &) {
                   keys->remove(stored);
                   throw;
               }
               cipher->keyed = cipher->iv_pending = true;
               std::copy_n(iv, sizeof cipher->iv, cipher->iv);
               // The context has its own copy.
               keys->remove(stored);
           });
}

bool crypto_cipher_run(crypto_cipher *cipher, uint8_t *data, size_t size) {
    return size == 0 ||
           (cipher->keyed && attempt(OnRefusal::give_up, [=] {
                const View iv(cipher->iv, std::exchange(cipher->iv_pending, false) ? sizeof cipher->iv : 0);
                token->cipher(cipher->context, iv, {data, size}, data, false);
                crypto_wipe(cipher->iv, sizeof cipher->iv);
            }));
}

void crypto_cipher_clear(crypto_cipher *cipher) {
    if (cipher->keyed)
        attempt(OnRefusal::give_up, [=] { token->cipher(cipher->context, {}, {}, nullptr, true); });
    crypto_wipe(cipher, sizeof *cipher);
}

bool crypto_hmac_key(crypto_mac *mac, crypto_hash_id id, bytes key) {
    return CRYPTO_HAS_HMAC(id) && key.size <= digest_size && attempt(OnRefusal::go_on, [=] {
               // The token takes few lengths, and HMAC pads a key with zeros anyway.
               Bytes whole(digest_size);
               std::copy_n(key.data, key.size, whole.begin());
               mac->key = keys->add(whole);
           });
}

bool crypto_hmac(crypto_mac *mac, bytes message, uint8_t *tag) {
    return attempt(OnRefusal::give_up, [=] {
        std::copy_n(token->hmac(mac->key, {message.data, message.size}).begin(), digest_size, tag);
    });
}

void crypto_mac_clear(crypto_mac *mac) {
    if (const KeyId id = std::exchange(mac->key, 0))
        attempt(OnRefusal::give_up, [=] { keys->remove(id); });
}

// The token has none of these, and crypto_has_cipher keeps the core from asking.

bool crypto_poly1305(crypto_mac *, const uint8_t *, bytes, uint8_t *) {
    return false;
}

bool crypto_chacha20(crypto_cipher *, const uint8_t *, uint8_t, uint8_t *, size_t) {
    return false;
}

bool crypto_gcm_seal(crypto_cipher *, const uint8_t *, bytes, uint8_t *, size_t, uint8_t *) {
    return false;
}

bool crypto_gcm_open(crypto_cipher *, const uint8_t *, bytes, uint8_t *, size_t, const uint8_t *) {
    return false;
}
