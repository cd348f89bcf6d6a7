"""The proofs, their bounds, and the bugs that they must catch. docs/proofs.md explains the claims."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Proof:
    harness: str
    sizes: dict = field(default_factory=dict)
    stand_ins: dict = field(default_factory=dict)
    unwind: int = 10  # CBMC also proves that no loop runs longer
    longer_loops: str = ""


@dataclass(frozen=True)
class Bug:
    """Replacing `right` with `wrong` in a file of firmware/ must break this claim of this proof."""

    claim: str
    proof: str
    file: str
    right: str
    wrong: str


SHORT_PACKETS = {"MAX_PACKET": 48, "MAX_BATCH": 128, "MAX_FRAMES": 2, "PADDING_POOL": 32}
SMALL_SLOTS = SHORT_PACKETS | {"MAX_GROUP_SIZE": 8}
LONG_PACKETS = {"MAX_PACKET": 35000, "MAX_BATCH": 35072, "MAX_FRAMES": 1, "PADDING_POOL": 256}
NONCE_LOOPS = "advance_nonce.0:9,counter_in.0:9"
NO_CONTENT = {"load_u32": "any_u32"}
NO_DIVISION = NO_CONTENT | {"keys_misalignment": "misalignment_by_mask"}
NO_NUMBERS = NO_CONTENT | {
    "read_bytes": "any_field",
    "without_leading_zeros": "any_digits",
    "top_bit_set": "any_top_bit",
    "bit_length": "any_bit_count",
    "bits_set": "any_bit_count",
    "in_range": "any_range",
    "lists": "any_listing",
    "find_kex": "any_kex",
    "find_cipher": "any_cipher",
    "find_mac": "any_mac",
    "reads_as_zeros": "any_zeros",
}
ANY_FIELDS = {
    "read_bytes": "any_byte",
    "read_string": "any_string",
    "read_exactly": "any_end",
    "presented_logins": "any_presented",
}

PROOFS = {
    "kex_start": Proof("kex_start", LONG_PACKETS, NO_NUMBERS),
    "login": Proof("admit", {"LONGEST": 255}, ANY_FIELDS, 3, "strlen.0:37"),
    "kex_finish": Proof("kex_finish", LONG_PACKETS, NO_NUMBERS | {"derive_key": "any_key"}),
    "dispatch": Proof(
        "dispatch",
        SMALL_SLOTS,
        {"find_connection": "first_or_none", "read_u32": "next_command"},
        3,
        "handle_any.0:8,handle_any.1:13",
    ),
    "handles": Proof("handles", SMALL_SLOTS, NO_CONTENT),
    "agreements": Proof("agreements", SMALL_SLOTS),
    "seal_one": Proof("seal", LONG_PACKETS, NO_DIVISION, 2, NONCE_LOOPS),
    "open_one": Proof("open", LONG_PACKETS, NO_DIVISION),
    "activate_out": Proof("activate", {"OUTBOUND": 1}),
    "activate_in": Proof("activate"),
    "alignment": Proof("alignment", SHORT_PACKETS),
    "derivation": Proof("derivation"),
    "helpers": Proof("helpers", {"LONGEST": 5}),
    "hello": Proof("hello", unwind=40),
}

DEVICE, EXCHANGE, KEYS, PACKETS = (f"core/{name}.c" for name in ("device", "exchange", "keys", "packets"))
LOGIN = "linux/identity/login.c"

BUGS = {
    "a length with no upper limit": Bug("memory", "open_one", PACKETS, " || head->length > MAX_PACKET", ""),
    "next keys that are taken up and kept": Bug(
        "invariant",
        "activate_in",
        EXCHANGE,
        "crypto_wipe(&direction->next_keys, sizeof direction->next_keys);",
        "",
    ),
    "ACTIVATE_OUT in any state": Bug(
        "states", "dispatch", DEVICE, "IN(AWAIT_BOTH_NEWKEYS) | IN(AWAIT_OUR_NEWKEYS)", "ANY_STATE"
    ),
    "another link's handle": Bug(
        "handles", "handles", DEVICE, "connection->owner == link &&", "connection->owner &&"
    ),
    "another connection's ephemeral key": Bug(
        "handles", "agreements", DEVICE, " && device->agreements[index].kex", " && false"
    ),
    "an ephemeral key that outlives its connection": Bug(
        "invariant", "dispatch", DEVICE, "if (connection->agreement)", "if (false)"
    ),
    "commands after a failed self-test": Bug("self-test", "dispatch", DEVICE, "device->failed_test || ", ""),
    "a tag of which one byte is compared": Bug(
        "authentic", "open_one", KEYS, "packet + size, keys->tag_size);\n}", "packet + size, 1);\n}"
    ),
    "a body that is not encrypted": Bug(
        "sealed", "seal_one", KEYS, "crypto_cipher_run(&keys->cipher, body, length) && ", ""
    ),
    "too little padding": Bug("framing", "open_one", PACKETS, "frame->padding < MIN_PADDING || ", ""),
    "padding longer than its packet": Bug(
        "memory", "open_one", PACKETS, " || frame->padding >= frame->length", ""
    ),
    "a counter that comes round again": Bug(
        "nonces", "seal_one", PACKETS, "count > packets_left(out)", "false"
    ),
    "a session id that a rekey replaces": Bug(
        "session-id", "kex_finish", EXCHANGE, "connection->session_id_size == 0", "true"
    ),
    "old keys left in the library": Bug(
        "wiped", "activate_out", EXCHANGE, "keys_clear(&direction->keys);", ""
    ),
    "a key left on the stack": Bug("wiped", "derivation", KEYS, "crypto_wipe(digest, sizeof digest);", ""),
    "K kept after the exchange": Bug(
        "wiped",
        "kex_finish",
        EXCHANGE,
        "crypto_wipe(connection->agreement, sizeof *connection->agreement);",
        "",
    ),
    "the ML-KEM seed in a response": Bug(
        "no-secret-out",
        "kex_start",
        EXCHANGE,
        "write_bytes(out, public_key, sizeof public_key);",
        "write_bytes(out, agreement->mlkem_seed, CRYPTO_MLKEM_SEED);",
    ),
    "a length fetched twice": Bug(
        "shared-memory", "open_one", PACKETS, "memcpy(packet, head->bytes,", "memcpy(packet, call->in.next,"
    ),
    "p - 1 counted as in range": Bug(
        "helpers", "helpers", "core/agreement.c", "prime.data[last] - 1", "prime.data[last]"
    ),
    "bytes after a login": Bug(
        "login-form", "login", LOGIN, "read_exactly(&in) && message", "!in.overrun && message"
    ),
    "a login that names another key": Bug(
        "login-key", "login", LOGIN, " || !same_key(&login.key, &ours)", ""
    ),
    "a login for another session": Bug(
        "login-session", "login", LOGIN, "!same(login.session_id, binding->session_id) || ", ""
    ),
    "a host that is not listed": Bug(
        "login-host", "login", LOGIN, "return policy->hosts.size == 0;", "return true;"
    ),
    "logins that are not counted": Bug("login-count", "login", LOGIN, "made_on->logins++;", ";"),
}
