// The L1 envelope. Its keys are the same on every token, so its flags detect corruption and hide nothing.
#pragma once

#include <array>

#include "base.hpp"

namespace secube::stock {

enum Protection : std::uint16_t {
    signing = 0x4000,
    encryption = 0x8000,
};

constexpr std::size_t aes_block = 16, digest_size = 32;
using LoginToken = std::array<std::uint8_t, 16>;

struct Letter {
    std::uint16_t code; // A request's command, or a response's status.
    Bytes data;
};

constexpr std::size_t padded(std::size_t size) {
    return (size + aes_block - 1) / aes_block * aes_block;
}

Bytes seal(const Letter &request, const LoginToken &login, std::uint16_t protection, Random random);
Letter unseal(Bytes envelope, std::uint16_t protection);

// HMAC-SHA-256 and PBKDF2 over it, computed on this side.
Bytes host_hmac(View key, View message);
Bytes stretch(View password, View salt, int rounds, std::size_t size);
Failure garbled();

} // namespace secube::stock
