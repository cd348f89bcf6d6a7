"""What a session is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from pysecube import Frames, Group, KexResult, Opened, Sealed

Bytes = bytes | memoryview


class Keys(Protocol):
    """The holder of one connection's keys: a slot in a device, as `pysecube.Connection` describes it."""

    has_mlkem: bool

    def kex_start(self, kex: str, group: Group | None = None, *, mlkem: bool = False) -> bytes: ...
    def kex_finish(
        self,
        *,
        client_version: bytes,
        server_version: bytes,
        client_kexinit: bytes,
        server_kexinit: bytes,
        host_key: bytes,
        server_public: bytes,
        cipher_out: str,
        cipher_in: str,
        mac_out: str | None,
        mac_in: str | None,
        pq_public: bytes = b"",
        pq_secret: bytes = b"",
    ) -> KexResult: ...
    def activate_out(self) -> None: ...
    def activate_in(self) -> None: ...
    def seal(self, payloads: Sequence[Bytes]) -> Sealed: ...
    def buffer(self, size: int) -> memoryview: ...
    def open(self, data: Bytes) -> Opened: ...
    def close(self) -> None: ...


class Preferences(NamedTuple):
    """The algorithms to offer, best first."""

    kex: Sequence[str]
    host_keys: Sequence[str]
    ciphers: Sequence[str]
    macs: Sequence[str]
    compression: Sequence[str]
    strict: bool = True


class Agreement(NamedTuple):
    """The algorithms of one exchange. Under an AEAD cipher that direction's MAC is `None`."""

    kex: str
    host_key: str
    cipher_out: str
    cipher_in: str
    mac_out: str | None
    mac_in: str | None
    compression_out: str
    compression_in: str
    strict: bool


class Policy(Protocol):
    """The program's choices. It may change them at any time, so the session asks when it needs one."""

    def preferences(self) -> Preferences: ...

    def group_sizes(self, kex: str) -> tuple[int, int, int]:
        """The least, preferred and most bits to ask for in a group exchange."""

    def version_seconds(self) -> float:
        """How long the server may take to send its first line."""

    def exchange_seconds(self, first: bool, answered: bool) -> float:
        """How long an exchange may go without progress, before and after the server's KEXINIT."""

    def key_seconds(self) -> float:
        """How long one set of keys may serve."""

    def keys_are_worn(self, size: int, packets: int) -> bool:
        """Whether keys that have served this much, both directions added, must be replaced."""


class Observer(Protocol):
    """Hears of each step before it takes effect, and stops the session by raising."""

    def identified(self, outbound: bool, line: str) -> None: ...
    def sent(self, payloads: Sequence[bytes], frames: Frames) -> None: ...

    def received(self, payloads: Sequence[Bytes], frames: Frames, start: int) -> None:
        """One packet, or a run of one channel's data or window adjustments, from `start` in `frames`."""

    def agreed(self, agreement: Agreement) -> None: ...
    def exchanged(self, exchange_hash: bytes, session_id: bytes) -> None: ...
    def keyed(self, wiped: bool | None, mlkem_in_device: bool) -> None: ...
    def refused(self, error: Exception, packet: bool) -> None: ...
    def resumed(self, seconds: float) -> None: ...


@dataclass(slots=True)
class Outgoing:
    """A message, or with `channel` some of that channel's data. An empty one only carries its receipt."""

    payload: Bytes = b""
    receipt: object = None
    channel: int | None = None
    stream: int = 0  # 1 is the error output
    asker: object = None  # for a global request: whom its `Reply` names


class Output(NamedTuple):
    """Bytes for the link. Each receipt comes with the number of them that must be written to earn it."""

    wire: Bytes
    receipts: Sequence[tuple[int, object]] = ()


class Line(NamedTuple):
    """A line from before the first packet. The last is the server's version."""

    text: str
    is_version: bool


class Agreed(NamedTuple):
    agreement: Agreement
    client_kexinit: bytes
    server_kexinit: bytes


class HostProof(NamedTuple):
    """The session goes no further until `trust_host` says that the signature is good and the key is right."""

    host_key: bytes
    signature: bytes
    exchange_hash: bytes
    session_id: bytes


class Keyed(NamedTuple):
    """An exchange has ended. The first has the number 1."""

    number: int


class Data(NamedTuple):
    """The parts may lie in the session's buffer, so they last only until the next `receive` or `space`."""

    channel: int
    parts: Sequence[Bytes]


class Reply(NamedTuple):
    """The answer to a global request: its fields, or `None` for a refusal."""

    asker: object
    fields: bytes | None


class Message(NamedTuple):
    """An admitted message for the layers above: of the login, of a channel, or for the log."""

    number: int
    fields: bytes
    sequence: int


Delivery = Line | Agreed | HostProof | Keyed | Data | Reply | Message
