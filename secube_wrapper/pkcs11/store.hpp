// The device's keys of purpose sign, over one link that stays open.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "secube.h"

#include "cryptoki.hpp"

namespace token {

struct Key {
    Bytes name, public_key;
    CK_KEY_TYPE type;
    Bytes curve, point, exponent, modulus;

    std::size_t signature_size() const;
};

class Store {
  public:
    // RVTEE_DEVICE and RVTEE_STATE_DIR say where it is.
    Store();

    std::vector<Key> list();
    void unlock(std::string_view pin);
    void lock();
    // False again once the device is lost. The next request starts or finds another.
    bool unlocked() const;
    Bytes sign(const Key &key, std::uint32_t scheme, std::uint32_t salt_size, std::string_view data);

  private:
    void connect();
    std::uint32_t trip(const Bytes &head, std::string_view body, Bytes &answer);
    Bytes ask(const Bytes &head, std::string_view body = {});

    std::unique_ptr<secube_link, void (*)(secube_link *)> link_{nullptr, secube_free};
    Bytes folder_, buffer_;
    bool unlocked_ = false;
};

} // namespace token
