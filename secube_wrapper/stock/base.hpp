// What every layer of the stock protocol shares: bytes, little-endian numbers, statuses and failure.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace secube::stock {

template <typename T> struct WipingAllocator {
    using value_type = T;
    T *allocate(std::size_t count) {
        return std::allocator<T>().allocate(count);
    }
    void deallocate(T *block, std::size_t count) noexcept {
        explicit_bzero(block, count * sizeof(T));
        std::allocator<T>().deallocate(block, count);
    }
    bool operator==(const WipingAllocator &) const noexcept {
        return true;
    }
    bool operator!=(const WipingAllocator &) const noexcept {
        return false;
    }
};

// Any message may hold a key, a PIN or plaintext, so all are wiped when freed.
using Bytes = std::vector<std::uint8_t, WipingAllocator<std::uint8_t>>;

struct View {
    View() = default;
    View(const std::uint8_t *start, std::size_t count) : data(start), size(count) {}
    View(const Bytes &bytes) : View(bytes.data(), bytes.size()) {}

    const std::uint8_t *begin() const {
        return data;
    }
    const std::uint8_t *end() const {
        return data + size;
    }

    const std::uint8_t *data = nullptr;
    std::size_t size = 0;
};

inline std::uint16_t load16(const std::uint8_t *at) {
    return static_cast<std::uint16_t>(at[0] | at[1] << 8);
}

inline std::uint32_t load32(const std::uint8_t *at) {
    return load16(at) | std::uint32_t{load16(at + 2)} << 16;
}

inline void store16(std::uint8_t *at, std::size_t value) {
    at[0] = static_cast<std::uint8_t>(value);
    at[1] = static_cast<std::uint8_t>(value >> 8);
}

inline void store32(std::uint8_t *at, std::uint32_t value) {
    store16(at, value);
    store16(at + 2, value >> 16);
}

enum Status : std::uint16_t {
    ok = 0,
    access_denied = 100,
    wrong_pin = 101,
    no_such_resource = 200,
    login_open = 300,
    out_of_memory = 400,
    hardware_failure = 0xF001,
    corrupt_message = 0xF002,
    wrong_state = 0xF004,
    unknown_command = 0xF005,
    bad_parameter = 0xF006,
};

// Its text is for the user: what went wrong, and what to do.
struct Failure : std::runtime_error {
    using runtime_error::runtime_error;
};

// The token said no, and can go on.
struct Refusal : Failure {
    Refusal(std::uint16_t reason, const std::string &text) : Failure(text), status(reason) {}
    std::uint16_t status;
};

// Fills a buffer with unpredictable bytes, or throws.
using Random = void (*)(std::uint8_t *out, std::size_t size);
void system_random(std::uint8_t *out, std::size_t size);

} // namespace secube::stock
