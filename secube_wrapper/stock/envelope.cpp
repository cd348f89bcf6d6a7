#include "envelope.hpp"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "magic_file.hpp"

namespace secube::stock {
namespace {

constexpr std::size_t tag_size = 16, iv_offset = 16, body_offset = 32, length_offset = 48, code_offset = 50,
                      data_offset = 64, link_key_size = 32;

void check(bool done) {
    if (!done)
        throw Failure("libcrypto failed while talking to the token; repair OpenSSL");
}

// The encryption key, then the signing key.
const Bytes &link_keys() {
    static const Bytes keys = stretch({magic.data(), magic.size()}, {magic.data(), 0}, 1, 2 * link_key_size);
    return keys;
}

void run_cipher(Bytes &envelope, bool encrypt) {
    const std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX *)> context(EVP_CIPHER_CTX_new(),
                                                                              EVP_CIPHER_CTX_free);
    std::uint8_t *body = &envelope[body_offset];
    int size = static_cast<int>(envelope.size() - body_offset);
    check(context &&
          EVP_CipherInit_ex2(context.get(), EVP_aes_256_cbc(), link_keys().data(), &envelope[iv_offset],
                             encrypt, nullptr) &&
          EVP_CIPHER_CTX_set_padding(context.get(), 0) &&
          EVP_CipherUpdate(context.get(), body, &size, body, size));
}

Bytes tag_of(const Bytes &envelope) {
    return host_hmac({&link_keys()[link_key_size], link_key_size},
                     {&envelope[iv_offset], envelope.size() - iv_offset});
}

} // namespace

Failure garbled() {
    return Failure("the token's answer is corrupt; unplug it, plug it in and mount it again");
}

Bytes host_hmac(View key, View message) {
    Bytes tag(digest_size);
    check(HMAC(EVP_sha256(), key.data, static_cast<int>(key.size), message.data, message.size, tag.data(),
               nullptr));
    return tag;
}

Bytes stretch(View password, View salt, int rounds, std::size_t size) {
    Bytes key(size);
    check(PKCS5_PBKDF2_HMAC(reinterpret_cast<const char *>(password.data), static_cast<int>(password.size),
                            salt.data, static_cast<int>(salt.size), rounds, EVP_sha256(),
                            static_cast<int>(size), key.data()));
    return key;
}

Bytes seal(const Letter &request, const LoginToken &login, std::uint16_t protection, Random random) {
    Bytes envelope(data_offset + padded(request.data.size()));
    std::copy(login.begin(), login.end(), &envelope[body_offset]);
    store16(&envelope[length_offset], request.data.size());
    store16(&envelope[code_offset], request.code);
    std::copy(request.data.begin(), request.data.end(), envelope.begin() + data_offset);
    if (protection & encryption) {
        random(&envelope[iv_offset], aes_block);
        run_cipher(envelope, true);
    }
    if (protection & signing)
        std::copy_n(tag_of(envelope).begin(), tag_size, envelope.begin());
    return envelope;
}

Letter unseal(Bytes envelope, std::uint16_t protection) {
    if (envelope.size() < data_offset || envelope.size() % aes_block)
        throw garbled();
    if ((protection & signing) && CRYPTO_memcmp(tag_of(envelope).data(), envelope.data(), tag_size) != 0)
        throw garbled();
    if (protection & encryption)
        run_cipher(envelope, false);
    const std::size_t size = load16(&envelope[length_offset]);
    if (size > envelope.size() - data_offset)
        throw garbled();
    const std::uint8_t *data = envelope.data() + data_offset;
    return {load16(&envelope[code_offset]), Bytes(data, data + size)};
}

} // namespace secube::stock
