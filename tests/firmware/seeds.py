"""Writes the fuzzers' first inputs under a folder: whole exchanges, and packets in every mode."""

import sys
from pathlib import Path

from tests.pysecube.peer import GEX, HYBRID, KEXES, MODES, Gcm, Plain, group, kexinit, string, u32


def exchange(kex, cipher, mac):
    start, hybrid = string(kex.encode()), kex == HYBRID
    if kex.startswith(GEX[:-3]):
        start += u32(*group()[2:]) + string(*group()[:2])
    transcript = b"c", b"s", kexinit(kex), kexinit(kex), b"key", b"\x0f" * (32 + 1088 * hybrid)
    finish = string(
        *transcript, bytes(1184 * hybrid), bytes(32 * hybrid), *[cipher.encode(), (mac or "").encode()] * 2
    )
    requests = {5: start, 6: finish, 7: b"", 8: b"", 9: u32(1, 2) + b"hi", 10: bytes(64), 4: b""}
    return b"\0" + b"".join(bytes([command]) + string(fields) for command, fields in requests.items())


def chain():
    signs = [(3, u32(reason, 0, reason) + bytes(32)) for reason in range(1, 5)]
    requests = [(0x42, b""), *signs, (4, bytes(32)), (0x80, string(b"", b"x")), (1, b""), (5, b"")]
    return b"".join(bytes([command]) + string(fields) for command, fields in requests)


if __name__ == "__main__":
    framings = Plain(), Gcm(bytes(16), bytes(12))
    corpora = {
        "request": [exchange(kex, *suite) for kex in KEXES for suite in MODES],
        "opener": [bytes([mode, 9]) + kind.frame(b"x" * 20) * 3 for mode in range(7) for kind in framings],
        "seals": [chain()],
    }
    for name, seeds in corpora.items():
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            (folder / f"seed-{number}").write_bytes(seed)
