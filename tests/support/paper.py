"""Writes traces in the format of the RV-TEE paper's recorder."""

import json


def call(when, what, **watch):
    return {"when": when, "what": what, "scope": "paramiko", "watch": watch}


def send(number, sent=0, length=64, padding=8):
    yield call("BEFORE", "send_message", command_id=number, sent_bytes=sent, sent_packets=1)
    yield call("AFTER", "_build_packet", packet_length=length, padding_length=padding)


def read(number, mac=True, received=0):
    yield call("BEFORE", "read_message", mac_engine_set=mac, received_bytes=received, received_packets=1)
    if mac:
        yield call("BEFORE", "constant_time_bytes_eq")
    yield call("AFTER", "read_message", command_id=number)


def login():
    """A connection that violates nothing."""
    changed = {"engine_changed": True, "mac_key_changed": True}
    return [
        call("BEFORE", "connect", host_in_system_host_keys=False, host_in_host_keys=True),
        call("BEFORE", "write_all", message="SSH-2.0-client\r\n"),
        call("AFTER", "readline", message='SSH-2.0-server},{"'),
        call("BEFORE", "_send_kex_init", preferred_ciphers=["aes256-ctr"]),
        *send(20, length=24),
        *read(20, mac=False),
        *send(30),
        *read(31, mac=False),
        call("BEFORE", "_parse_kexdh_reply"),
        call("BEFORE", "verify_ssh_sig_aspect"),
        *send(21),
        call("AFTER", "_compute_key", key_match=True),
        call("AFTER", "_activate_outbound", **changed),
        call("AFTER", "_parse_kexdh_reply"),
        *read(21, mac=False),
        call("AFTER", "_parse_newkeys", bytes_equal=False, **changed),
        *send(5),
        *read(6),
        *send(50),
        *read(52),
        call("AFTER", "connect"),
    ]


def stamped(calls):
    return ({"id": id, "timestamp": 1_600_000_000, **each} for id, each in enumerate(calls))


def dumps(calls, **layout):
    return json.dumps(list(stamped(calls)), **layout)
