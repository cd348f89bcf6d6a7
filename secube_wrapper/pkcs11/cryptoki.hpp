// PKCS#11's own types, and the one way that this module fails.
#pragma once

#include <string>

#include <p11-kit/pkcs11.h>

namespace token {

using Bytes = std::string;

// Caught at the entry point, which returns the code.
struct Failure {
    CK_RV code;
};

inline void expect(bool fact, CK_RV otherwise) {
    if (!fact)
        throw Failure{otherwise};
}

} // namespace token
