#include <algorithm>
#include <map>

#include "objects.hpp"

namespace token {
namespace {

using namespace std::string_literals;
using Attributes = std::map<CK_ATTRIBUTE_TYPE, Bytes>;

bool is_private(CK_OBJECT_HANDLE handle) {
    return handle % 2 == 1;
}

Bytes number(CK_ULONG n) {
    return {reinterpret_cast<const char *>(&n), sizeof n};
}

Bytes flag(bool set) {
    return {static_cast<char>(set ? CK_TRUE : CK_FALSE)};
}

Bytes der_octets(const Bytes &content) {
    return (content.size() < 0x80 ? "\x04"s : "\x04\x81"s) + static_cast<char>(content.size()) + content;
}

Bytes der_curve(const Bytes &curve) {
    static const std::map<Bytes, Bytes> identifiers = {
        {"ed25519", "\x06\x03\x2b\x65\x70"s},
        {"nistp256", "\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07"s},
        {"nistp384", "\x06\x05\x2b\x81\x04\x00\x22"s},
        {"nistp521", "\x06\x05\x2b\x81\x04\x00\x23"s},
    };
    return identifiers.at(curve);
}

CK_ULONG bits_of(const Bytes &digits) {
    CK_ULONG bits = 8 * (digits.size() - 1);
    for (unsigned top = static_cast<unsigned char>(digits.at(0)); top; top >>= 1)
        bits++;
    return bits;
}

Attributes attributes_of(const Key &key, bool secret) {
    Attributes all = {
        {CKA_CLASS, number(secret ? CKO_PRIVATE_KEY : CKO_PUBLIC_KEY)},
        {CKA_KEY_TYPE, number(key.type)},
        {CKA_LABEL, key.name},
        {CKA_ID, key.name},
        {CKA_SUBJECT, ""},
        {CKA_TOKEN, flag(true)},
        {CKA_PRIVATE, flag(secret)},
        {secret ? CKA_SIGN : CKA_VERIFY, flag(true)},
    };
    const auto deny = [&](std::initializer_list<CK_ATTRIBUTE_TYPE> types) {
        for (const CK_ATTRIBUTE_TYPE type : types)
            all[type] = flag(false);
    };
    deny({CKA_MODIFIABLE, CKA_DERIVE, CKA_LOCAL});
    if (secret) {
        all[CKA_SENSITIVE] = flag(true);
        // The store does not record which keys were imported, so none claims to have always been inside.
        deny({CKA_EXTRACTABLE, CKA_ALWAYS_SENSITIVE, CKA_NEVER_EXTRACTABLE, CKA_ALWAYS_AUTHENTICATE,
              CKA_DECRYPT, CKA_UNWRAP, CKA_SIGN_RECOVER});
    } else {
        deny({CKA_ENCRYPT, CKA_WRAP, CKA_VERIFY_RECOVER});
    }
    if (key.type == CKK_RSA) {
        all[CKA_MODULUS] = key.modulus;
        all[CKA_MODULUS_BITS] = number(bits_of(key.modulus));
        all[CKA_PUBLIC_EXPONENT] = key.exponent;
    } else {
        all[CKA_EC_PARAMS] = der_curve(key.curve);
        all[CKA_EC_POINT] = der_octets(key.point);
    }
    return all;
}

bool is_sensitive(CK_ATTRIBUTE_TYPE type) {
    return type == CKA_VALUE || (type >= CKA_PRIVATE_EXPONENT && type <= CKA_COEFFICIENT);
}

bool matches(const Attributes &all, const CK_ATTRIBUTE *wanted, CK_ULONG size) {
    return std::all_of(wanted, wanted + size, [&](const CK_ATTRIBUTE &each) {
        expect(each.pValue || each.ulValueLen == 0, CKR_ARGUMENTS_BAD);
        const auto found = all.find(each.type);
        return found != all.end() &&
               found->second == std::string_view(static_cast<const char *>(each.pValue), each.ulValueLen);
    });
}

} // namespace

std::vector<CK_OBJECT_HANDLE> Objects::find(Store &store, const CK_ATTRIBUTE *wanted, CK_ULONG size) {
    std::vector<CK_OBJECT_HANDLE> found;
    std::vector<Key> keys = store.list();
    // libp11 0.4.12 searches by class alone, and gives up on all keys when it meets an Ed25519 one.
    const auto is_edwards = [](const Key &key) { return key.type == CKK_EC_EDWARDS; };
    if (size == 1 && wanted->type == CKA_CLASS && !std::all_of(keys.begin(), keys.end(), is_edwards))
        keys.erase(std::remove_if(keys.begin(), keys.end(), is_edwards), keys.end());
    for (const Key &key : keys) {
        const auto known = std::find_if(keys_.begin(), keys_.end(), [&](const Key &each) {
            return each.name == key.name && each.public_key == key.public_key;
        });
        const auto index = static_cast<CK_OBJECT_HANDLE>(known - keys_.begin());
        if (known == keys_.end())
            keys_.push_back(key);
        for (const CK_OBJECT_HANDLE handle : {2 * index + 1, 2 * index + 2})
            if ((store.unlocked() || !is_private(handle)) &&
                matches(attributes_of(key, is_private(handle)), wanted, size))
                found.push_back(handle);
    }
    return found;
}

const Key *Objects::key_of(CK_OBJECT_HANDLE handle) const {
    return handle != CK_INVALID_HANDLE && handle <= 2 * keys_.size() ? &keys_[(handle - 1) / 2] : nullptr;
}

const Key &Objects::private_key(CK_OBJECT_HANDLE handle) const {
    expect(key_of(handle) && is_private(handle), CKR_KEY_HANDLE_INVALID);
    return *key_of(handle);
}

CK_RV Objects::read(const Store &store, CK_OBJECT_HANDLE handle, CK_ATTRIBUTE *attributes,
                    CK_ULONG size) const {
    expect(key_of(handle) && (store.unlocked() || !is_private(handle)), CKR_OBJECT_HANDLE_INVALID);
    const Attributes all = attributes_of(*key_of(handle), is_private(handle));
    CK_RV result = CKR_OK;
    for (CK_ATTRIBUTE *each = attributes; each < attributes + size; each++) {
        const auto found = all.find(each->type);
        const CK_ULONG room = each->ulValueLen;
        each->ulValueLen = CK_UNAVAILABLE_INFORMATION;
        if (found == all.end()) {
            result = is_private(handle) && is_sensitive(each->type) ? CKR_ATTRIBUTE_SENSITIVE
                                                                    : CKR_ATTRIBUTE_TYPE_INVALID;
        } else if (each->pValue && room < found->second.size()) {
            result = CKR_BUFFER_TOO_SMALL;
        } else {
            each->ulValueLen = found->second.size();
            if (each->pValue)
                found->second.copy(static_cast<char *>(each->pValue), room);
        }
    }
    return result;
}

} // namespace token
