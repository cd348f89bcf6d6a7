"""The way to keys: the two versions, then each exchange in its steps, and how long the server may take."""

from collections.abc import Callable
from enum import Enum, auto
from math import inf

from rvtee.openssh.wire import Reader
from rvtee.properties.messages import KEXINIT, NEWKEYS
from rvtee.session import identification, negotiation
from rvtee.session.errors import Fault, HandshakeStalled, OutOfOrder
from rvtee.session.exchange import Exchange, Transcript, check_signature_form
from rvtee.session.interfaces import Agreed, Delivery, HostProof, Keyed, Line, Observer, Policy
from rvtee.session.order import Order
from rvtee.session.packets import Packets

# Paramiko allows this for each line after the first. Allowed once, it cannot be strung out by a tarpit.
_NOTICE_SECONDS = 2
# Window adjustments could go on for ever, so they put an exchange's deadline off only this many times.
_MOST_PATIENCE = 20


class State(Enum):
    AWAIT_VERSION = auto()
    AWAIT_KEXINIT = auto()
    AWAIT_METHOD = auto()  # the exchange method's next message, and last of all NEWKEYS
    AWAIT_TRUST = auto()
    KEYED = auto()


class Keying:
    """Sends with `seal`, adds to `deliveries`, and tells `order` what the two offers decide."""

    def __init__(
        self,
        policy: Policy,
        observer: Observer,
        packets: Packets,
        order: Order,
        seal: Callable[[bytes], None],
        deliveries: list[Delivery],
        version: str,
        now: float,
    ) -> None:
        self.state = State.AWAIT_VERSION
        self.exchanges = 0  # that have ended
        self.expires_at = inf  # when the keys must be replaced
        self.progress_at = self._began_at = now  # of the identification, and then of each exchange
        self.asked_at = -inf  # when the exchange method's first message was sent
        self._policy, self._observer, self._packets, self._order = policy, observer, packets, order
        self._seal, self._deliveries = seal, deliveries
        self._exchange: Exchange | None = None
        self._our_version, self._their_version, self._our_offer = version.encode(), b"", b""
        self._lines = 0
        self._wanted = 0

    # Time

    @property
    def deadline(self) -> float:
        """For the server's next step, while one is awaited."""
        if self.state is State.AWAIT_VERSION:
            return self.progress_at + self._policy.version_seconds() + (_NOTICE_SECONDS if self._lines else 0)
        return self.progress_at + self._patience()

    def _patience(self) -> float:
        return self._policy.exchange_seconds(not self.exchanges, self.state is not State.AWAIT_KEXINIT)

    def note_adjustment(self, now: float) -> None:
        """The server has widened a window, so our KEXINIT may be behind an upload on a slow link."""
        if self.state is State.AWAIT_KEXINIT and now - self._began_at < _MOST_PATIENCE * self._patience():
            self.progress_at = now

    def timed_out(self) -> Fault:
        if self.state is State.AWAIT_VERSION:
            return Fault(f"{identification.UNREADABLE}: timed out")
        kind = Fault if self.exchanges else HandshakeStalled
        return kind(f"Key-exchange timed out: the server did not go on within {self._patience()} seconds")

    # Beginning an exchange

    def read_line(self, now: float) -> bool:
        """False if no whole line has come."""
        if (line := identification.take_line(self._packets)) is None:
            return False
        self._lines += 1
        text = line.decode(errors="replace")
        if is_version := text.startswith("SSH-"):
            self._observer.identified(False, text)
            identification.check_version(text)
            self._their_version = line
            self._offer(now)
        elif self._lines >= identification.MOST_LINES:
            raise Fault(f"{identification.UNREADABLE}: no version within {self._lines} lines")
        self._deliveries.append(Line(text, is_version))
        return True

    def ask_for_exchange(self) -> int:
        """Returns the number of the first exchange that has yet to start."""
        self._wanted = self.exchanges + (1 if self.state is State.KEYED else 2)
        return self._wanted

    def offer_if_due(self, now: float, logged_in: bool) -> None:
        if self.state is State.KEYED and (
            self._wanted > self.exchanges
            # Before the login sshd answers a KEXINIT with UNIMPLEMENTED.
            or (
                logged_in
                and (
                    now >= self.expires_at
                    or self._policy.keys_are_worn(self._packets.size, self._packets.count)
                )
            )
        ):
            self._offer(now)

    def _offer(self, now: float) -> None:
        self.state = State.AWAIT_KEXINIT
        self._began_at = self.progress_at = now
        self._our_offer = negotiation.make_offer(self._policy.preferences())
        self._seal(self._our_offer)

    # Its steps

    @property
    def awaited(self) -> int:
        """The number of the message that `step` takes next."""
        return self._exchange.awaited if self._exchange else KEXINIT

    def step(self, payload: bytes, sequence: int, now: float) -> None:
        exchange, self.progress_at = self._exchange, now
        if exchange is None:
            self._negotiate(payload, sequence, now)
        elif payload[0] == NEWKEYS:
            self._packets.activate_in(exchange.agreement)
            self._observer.keyed(exchange.wiped, exchange.mlkem_in_device)
            self.state, self._exchange, self._our_offer = State.KEYED, None, b""
            self.expires_at = now + self._policy.key_seconds()
            self.exchanges += 1
            self._deliveries.append(Keyed(self.exchanges))
        elif isinstance(answer := exchange.step(Reader(payload, 1)), HostProof):
            self._observer.exchanged(answer.exchange_hash, answer.session_id)
            check_signature_form(exchange.agreement.host_key, answer.signature)
            self.state = State.AWAIT_TRUST
            self._deliveries.append(answer)
        else:
            self._seal(answer)

    def _negotiate(self, their_offer: bytes, sequence: int, now: float) -> None:
        theirs = negotiation.read_offer(their_offer)
        if self.state is State.KEYED:
            self._offer(now)
        ours, order = negotiation.read_offer(self._our_offer), self._order
        if not self.exchanges:  # Only the first offers decide on strict mode.
            order.strict = negotiation.are_strict(ours, theirs)
            if order.strict and sequence:
                raise OutOfOrder("In strict-kex mode, but KEXINIT was not the first packet!")
        agreement = negotiation.agree(ours, theirs, order.strict)
        self._observer.agreed(agreement)
        order.wrong_guess_follows = negotiation.guessed_wrong(ours, theirs)
        transcript = Transcript(self._our_version, self._their_version, self._our_offer, their_offer)
        sizes = self._policy.group_sizes(agreement.kex)
        self._exchange = Exchange(self._packets.keys, agreement, transcript, sizes)
        self.state = State.AWAIT_METHOD
        self._deliveries.append(Agreed(agreement, self._our_offer, their_offer))
        self._seal(self._exchange.start())
        self.asked_at = now

    def trust_host(self) -> None:
        assert self.state is State.AWAIT_TRUST
        assert self._exchange is not None
        self._seal(bytes([NEWKEYS]))
        self._packets.activate_out(self._exchange.agreement)
        self.state = State.AWAIT_METHOD
