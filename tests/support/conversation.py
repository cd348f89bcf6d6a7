"""Builds the events of a connection, in the order in which the instrumentation emits them.

Each packet is right by default (number, keys, framing), so a test states only what it gets wrong.
"""

from msgspec.structs import replace

from rvtee.monitors import Monitor
from rvtee.monitors.trace import TraceWriter
from rvtee.properties import CATALOGUE
from rvtee.properties import events as ev
from rvtee.properties import messages as m

GCM = "aes128-gcm@openssh.com"
WINDOW = 2 << 20
START = 1_700_000_000.0
HEADER = {"host": "example.org", "port": 2222, "mode": "enforce", "device": "soft", "harden": True}
SUITE = ev.Agreement("curve25519-sha256", "ssh-ed25519", GCM, GCM, None, None, "none", "none", strict=True)


def suite(cipher=GCM, mac=None, **changes):
    return replace(
        SUITE, **{"cipher_out": cipher, "cipher_in": cipher, "mac_out": mac, "mac_in": mac, **changes}
    )


class Conversation:
    """`sink` takes (id, timestamp, fact). Without one, the events are kept in `events`."""

    def __init__(self, agreement=SUITE, sink=None):
        self.events = []
        self.sink = sink or (lambda *event: self.events.append(event))
        self.count = 0
        self.now = START
        self.agreement = agreement
        self.strict = agreement.strict
        self.exchanges = 0
        self.seq = {ev.Send: 0, ev.Receive: 0}
        self.keys = {ev.Send: 0, ev.Receive: 0}
        self.framing = {ev.Send: (8, 4), ev.Receive: (8, 4)}
        self.culprit = None

    def add(self, fact):
        self.now += 0.000137
        self.sink(self.count, self.now, fact)
        self.count += 1
        return self

    def here(self):
        """Mark the last event as the one that violates."""
        self.culprit = self.count - 1
        return self

    def wait(self, seconds):
        self.now += seconds
        return self

    def _packet(self, kind, msg, fields):
        count = fields.get("count", 1)
        payload = 9 + (fields.get("amount") or 0) // count if msg in (94, 95) else 40
        block, counted = self.framing[kind]
        padding = 4 + -(counted + 1 + payload + 4) % block
        length = 1 + payload + padding
        right = {
            "seq": self.seq[kind],
            "size": (length + 20) * count,
            "keys": self.keys[kind],
            "shapes": ((length, padding),),
            "largest": payload,
        }
        if count > 1:
            right["last_seq"] = (self.seq[kind] + count - 1) % 2**32
        if kind is ev.Receive:
            right["verified"] = self.keys[kind] > 0
        self.seq[kind] = (self.seq[kind] + count) % 2**32
        if msg == m.NEWKEYS:
            side = "out" if kind is ev.Send else "in"
            cipher, mac = getattr(self.agreement, f"cipher_{side}"), getattr(self.agreement, f"mac_{side}")
            self.framing[kind] = (16 if "aes" in cipher else 8, 0 if mac is None or "etm" in mac else 4)
            self.keys[kind] += 1
            if self.strict:
                self.seq[kind] = 0
        return self.add(kind(msg, **{**right, **fields}))

    def send(self, msg, **fields):
        return self._packet(ev.Send, msg, fields)

    def receive(self, msg, **fields):
        return self._packet(ev.Receive, msg, fields)

    def greet(self, server="SSH-2.0-OpenSSH_9.2"):
        self.add(ev.Begin(device_set=True, keys_in_python=False))
        self.add(ev.Identification(True, "SSH-2.0-paramiko_5.1.0"))
        return self.add(ev.Identification(False, server))

    def offer(self, outbound, **changes):
        a = self.agreement
        marker = f"kex-strict-{'c' if outbound else 's'}-v00@openssh.com"
        lists = {
            "kex": (a.kex, marker) if a.strict and not self.exchanges else (a.kex,),
            "host_keys": (a.host_key,),
            "ciphers_out": (a.cipher_out,),
            "ciphers_in": (a.cipher_in,),
            "macs_out": (a.mac_out or "hmac-sha2-256",),
            "macs_in": (a.mac_in or "hmac-sha2-256",),
            "compression_out": ("none",),
            "compression_in": ("none",),
        }
        return self.add(ev.Offer(outbound, **{**lists, **changes}))

    def offers(self, ours=None, theirs=None):
        return self.offer(True, **ours or {}).send(20).offer(False, **theirs or {}).receive(20)

    def agree(self, **changes):
        return self.add(replace(self.agreement, **changes))

    def exchange(self, **changes):
        self.exchanges += 1
        right = {"hash": f"h{self.exchanges}", "session_id": "h1", "public_valid": True}
        self.send(30).receive(31).add(ev.Exchange(**{**right, **changes}))
        return self.add(ev.Derivation(matches=True, in_device=True))

    def sign(self, **changes):
        right = {
            "valid": True,
            "hash": f"h{self.exchanges}",
            "algorithm": "ssh-ed25519",
            "host_key": "SHA256:a",
        }
        return self.add(ev.Signature(**{**right, **changes}))

    def newkeys(self):
        return self.send(21).receive(21).add(ev.KexSecrets(wiped=True, in_python=False))

    def kex(self):
        return self.offers().agree().exchange().sign().newkeys()

    def service(self, standing="known"):
        return self.add(ev.HostKey(standing, "SHA256:a")).send(5).receive(6)

    def login(self):
        return self.greet().kex().service().send(50).receive(52)

    def open(self, ours=0, theirs=7, window=WINDOW):
        self.send(90, sender=ours, amount=window, name="session")
        return self.receive(91, channel=ours, sender=theirs, amount=window)

    def close(self, ours=0, theirs=7):
        return self.receive(96, channel=ours).receive(97, channel=ours).send(97, channel=theirs)

    def end(self, cause="closed"):
        return self.add(ev.End(cause))

    def whole(self):
        """A short connection that violates nothing."""
        self.login().open().send(98, channel=7, name="exec").receive(99, channel=0)
        return self.send(94, channel=7, amount=100).receive(94, channel=0, amount=100).close().end()

    def verdicts(self, properties=CATALOGUE, complete=True):
        monitor = Monitor(properties)
        for event in self.events:
            monitor.step(*event)
        return {verdict.property: verdict for verdict in monitor.verdicts(complete)}

    def violations(self, properties=CATALOGUE):
        return {n: v.event for n, v in self.verdicts(properties).items() if v.verdict == "violated"}

    def save(self, folder, **header):
        writer = TraceWriter(folder, {**HEADER, **header})
        for event in self.events:
            writer.write(*event, buffered=True)
        writer.close()
        return writer.path
