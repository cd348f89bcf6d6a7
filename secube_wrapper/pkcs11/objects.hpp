// Each key as two PKCS#11 objects, a private one and a public one.
#pragma once

#include "store.hpp"

namespace token {

class Objects {
  public:
    // Reads the store again. A key keeps its handles for as long as the module is initialised.
    std::vector<CK_OBJECT_HANDLE> find(Store &store, const CK_ATTRIBUTE *wanted, CK_ULONG size);
    CK_RV read(const Store &store, CK_OBJECT_HANDLE handle, CK_ATTRIBUTE *attributes, CK_ULONG size) const;
    const Key &private_key(CK_OBJECT_HANDLE handle) const;

  private:
    const Key *key_of(CK_OBJECT_HANDLE handle) const;

    std::vector<Key> keys_;
};

} // namespace token
