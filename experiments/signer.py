"""An ordinary OpenSSL program, in ctypes: signs with a key file and through the PKCS#11 engine, by turns.

Arguments: the key file, the key's URI, the number of rounds, and the sizes. It prints JSON."""

import ctypes
import json
import os
import statistics
import sys
import time
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

crypto = ctypes.CDLL("libcrypto.so.3")


def made(function, *arguments):
    function.restype = c_void_p
    pointer = function(*arguments)
    assert pointer, function.__name__
    return c_void_p(pointer)


def sign(key, digest, message):
    signature, size = ctypes.create_string_buffer(80), c_size_t(80)
    started = time.perf_counter()
    context = made(crypto.EVP_MD_CTX_new)
    assert crypto.EVP_DigestSignInit(context, None, digest, None, key) == 1
    assert crypto.EVP_DigestSign(context, signature, byref(size), message, c_size_t(len(message))) == 1
    crypto.EVP_MD_CTX_free(context)
    return time.perf_counter() - started, signature[: size.value]


def main(key_file, uri, rounds, *sizes):
    der = Path(key_file).read_bytes()
    plain = made(crypto.d2i_AutoPrivateKey, None, byref(ctypes.c_char_p(der)), ctypes.c_long(len(der)))
    engine = made(crypto.ENGINE_by_id, b"pkcs11")
    assert crypto.ENGINE_init(engine) == 1
    keys = {"plain": plain, "device": made(crypto.ENGINE_load_private_key, engine, uri.encode(), None, None)}
    digest, results = made(crypto.EVP_sha256), {}
    for size in sizes:
        message = bytes(int(size))
        runs = [{name: sign(key, digest, message) for name, key in keys.items()} for _ in range(int(rounds))]
        results[size] = {
            **{name: statistics.median(run[name][0] for run in runs) for name in keys},
            "added": statistics.median(run["device"][0] - run["plain"][0] for run in runs),
            "signature": runs[-1]["device"][1].hex(),
        }
    print(json.dumps(results), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # The engine was never released, and libcrypto's own clean-up may trip over that.
