// Some firmware computes with the wrong key and reports no error, so only a known answer shows it.
#pragma once

#include "session_keys.hpp"

namespace secube::stock {

// Tests AES, HMAC and SHA-256. Throws Failure, which names the key-offset defect if that is the cause.
void check_known_answers(Token &token, SessionKeys &keys);

} // namespace secube::stock
