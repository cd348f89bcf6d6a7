"""One connection's protocol state. Bytes, calls and the time go in; bytes, deliveries and a deadline leave.

Invariants:

1. Calls do not overlap, and none blocks, except for a trip to the keys' holder.
2. The first error stands. Every later call raises it, but `transmit` still gives what was sealed before.
3. Messages leave in the order of the calls, except where a channel waits for its window. From our KEXINIT
   to the server's NEWKEYS only the exchange's own leave, and keys that are due are replaced before any other.
4. The observer hears of a packet before it is given to the link or delivered, and never of a refused one.
5. Our NEWKEYS is sealed alone, and only after `trust_host`. Nothing is read while that answer is awaited.
6. Whenever the session waits for the server's version, an exchange or a keepalive, it has a deadline.

Wherever the RFCs leave a choice of what to accept, it is the OpenSSH client's.
"""

import functools
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from typing import Concatenate, ParamSpec, TypeVar

from rvtee.openssh.wire import Malformed, Reader, strings, uint32s
from rvtee.properties import messages as numbers
from rvtee.session import identification
from rvtee.session.channels import Channels
from rvtee.session.errors import Closed, Ended, Fault, UnreadablePacket, excerpt
from rvtee.session.interfaces import (
    Bytes,
    Data,
    Delivery,
    Keys,
    Message,
    Observer,
    Outgoing,
    Output,
    Policy,
)
from rvtee.session.keying import Keying, State
from rvtee.session.layouts import read_fields
from rvtee.session.liveness import Liveness
from rvtee.session.order import Order, Stage, Verdict
from rvtee.session.packets import Packets
from rvtee.session.requests import KEEPALIVE, Requests
from rvtee.session.window import Growth

# With its headers it fills one trip to the soft device.
BATCH_BYTES = 32 << 15
# Room for a channel packet's header and padding, and for data that zlib makes longer.
PACKET_OVERHEAD = 1024
_MOST_WAITING = 1 << 16
_MOST_EXTENSIONS = 1024
# To be called this long after a deadline shows that the process was not running.
_SUSPENSION_SECONDS = 5
_PROTOCOL_ERROR, _KEY_EXCHANGE_FAILED, _PROHIBITED = 2, 3, 1
_ON_A_CHANNEL = range(numbers.CHANNEL_OPEN_CONFIRMATION, numbers.CHANNEL_FAILURE + 1)
_IN_RUNS = (numbers.CHANNEL_DATA, numbers.CHANNEL_WINDOW_ADJUST)
_LAST = Outgoing()

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _call(method: Callable[Concatenate["Session", _P], _R]) -> Callable[Concatenate["Session", _P], _R]:
    """Keeps invariant 2."""

    @functools.wraps(method)
    def guarded(session: "Session", /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        if session.error is None:
            try:
                return method(session, *args, **kwargs)
            except Exception as error:
                session.fail(error)
        assert session.error is not None
        raise session.error.with_traceback(None)

    return guarded


class Session:
    def __init__(self, policy: Policy, observer: Observer, now: float) -> None:
        self.error: Exception | None = None
        self.logged_in = False
        # The last delivery was data or a window adjustment, and more came with it.
        self.is_amid_stream = False
        self._policy, self._observer = policy, observer
        self.now = now  # A caller may set it in place of a `tick`, as long as that is before the deadline.
        self._queue: deque[Outgoing] = deque()
        # These stay short, and an empty list takes a tenth of a deque's memory.
        self._output: list[Output] = []
        self._deliveries: list[Delivery] = []
        self._order = Order()
        self._requests = Requests()
        self._liveness = Liveness(now)
        self._listening = False  # True while the caller waits for bytes
        self._ending: Ended | None = None

    def fail(self, error: Exception) -> None:
        """Ends the session, unless it has ended. A server that is at fault gets a DISCONNECT."""
        if self.error is not None:
            return
        if isinstance(error, Malformed):
            error = Fault("The server sent a truncated message: a field runs past its end")
        self.error = error
        self._queue.clear()
        with suppress(Exception):  # The first error stands.
            if isinstance(error, Fault) or (isinstance(error, Ended) and not error.between_packets):
                self._observer.refused(error, isinstance(error, UnreadablePacket))
            silent = isinstance(error, UnreadablePacket) and error.discard is not None
            if isinstance(error, Fault) and self._keying.state is not State.AWAIT_VERSION and not silent:
                # The words stay general: which check failed is no business of whoever forged the packet.
                code = uint32s(_PROTOCOL_ERROR if self._keying.exchanges else _KEY_EXCHANGE_FAILED)
                self._seal(bytes([numbers.DISCONNECT]) + code + strings(b"protocol error", b""))

    @property
    def exchanges(self) -> int:
        """How many have ended."""
        return self._keying.exchanges

    # Calls

    @_call
    def start(self, keys: Keys, largest_packet: int, version: str) -> None:
        """Comes before any other call but `fail`."""
        self._packets = Packets(keys, largest_packet)
        self._channels = Channels(self._queue, largest_packet - PACKET_OVERHEAD)
        self._keying = Keying(
            self._policy,
            self._observer,
            self._packets,
            self._order,
            self._seal,
            self._deliveries,
            version,
            self.now,
        )
        self._observer.identified(True, version)
        self._output.append(Output(version.encode() + b"\r\n"))

    @_call
    def send(self, item: Outgoing) -> None:
        self._channels.enqueue(item)

    @_call
    def send_at_once(self, payload: bytes, receipt: object = None) -> None:
        """Out of turn and unchecked, even in an exchange. Only the observer can stop it."""
        self._seal(payload)
        self._output.append(Output(b"", [(0, receipt)] if receipt else ()))

    @_call
    def consumed(self, channel: int, count: int, growth: Growth | None = None) -> int:
        return self._channels.consumed(channel, count, growth, self.now)

    @property
    def is_near(self) -> bool:
        """Whether the round trip is no longer than the delays within this machine. Any thread may ask."""
        return self._channels.are_near

    def may_defer(self, channel: int) -> bool:
        """Whether a call of `consumed` may wait for the next input. Any thread may ask."""
        return self._channels.may_defer(channel)

    def is_held_up(self, channel: int) -> bool:
        """Whether more of a channel's data could not leave before the next input. Any thread may ask."""
        return self._channels.is_held_up(channel)

    @_call
    def keep_alive(self, interval: float) -> None:
        self._liveness.interval = interval

    @_call
    def rekey(self) -> int:
        """Returns the number of an exchange that starts after this call, and so with today's preferences."""
        wanted = self._keying.ask_for_exchange()
        self._keying.offer_if_due(self.now, self.logged_in)
        return wanted

    @_call
    def close(self) -> None:
        """Ends the session once what is queued is sealed. Only data makes it wait for an exchange."""
        if self._keying.state is not State.KEYED and all(item.channel is None for item in self._queue):
            raise Closed
        self._queue.append(_LAST)

    @_call
    def trust_host(self) -> None:
        self._keying.trust_host()

    @_call
    def not_understood(self, sequence: int) -> None:
        """For a `Message` that meant nothing to its taker. It must come before the next is taken."""
        self._seal(bytes([numbers.UNIMPLEMENTED]) + uint32s(sequence))

    # Time

    @property
    def deadline(self) -> float:
        """When `tick` is next needed. Any call may change it."""
        keying = self._keying
        if keying.state is State.KEYED:
            return min(keying.expires_at, self._liveness.deadline) if self.logged_in else inf
        return keying.deadline + (self._liveness.extra_seconds if keying.exchanges else 0)

    @_call
    def tick(self, now: float, delivered: Callable[[], int] = int) -> None:
        """Comes before other calls. `delivered` counts the bytes that have left this machine, if it can."""
        self.now = now
        if (late := now - self.deadline) < 0:
            return
        suspended = late > _SUSPENSION_SECONDS
        if suspended and (overdue := now - self._keying.expires_at) >= 0:
            self._observer.resumed(overdue)
        # Nor is the server to blame for a silence in which nobody listened.
        if suspended or not self._listening:
            self._liveness.hear(now)
            self._keying.progress_at = now
        # No upload can be ahead of the first exchange.
        if self._keying.exchanges and self._liveness.link_moved(delivered()):
            self._keying.progress_at = now
        self._keying.offer_if_due(self.now, self.logged_in)
        if now < self.deadline:
            return
        if self._keying.state is not State.KEYED:
            raise self._keying.timed_out()
        self._liveness.probe(now)
        self._queue.append(Outgoing(KEEPALIVE))

    # Bytes out

    @property
    def has_output(self) -> bool:
        return bool(self._output or (self._queue and self._keying.state is State.KEYED))

    def transmit(self) -> Output | None:
        """The next bytes for the link. Ask only once the last are written, so that little waits sealed."""
        try:
            while self.error is None and not self._output and self.has_output:
                self._seal_batch()
        except Exception as error:
            self.fail(error)
        return self._output.pop(0) if self._output else None

    def _seal_batch(self) -> None:
        batch: list[bytes] = []
        receipts: list[tuple[int, object]] = []  # each with the number of packets that earn it
        queue, room, last = self._queue, BATCH_BYTES, False
        while queue and room > 0 and not last:
            item = queue.popleft()
            size, done, last = len(item.payload), True, item is _LAST
            if item.channel is not None:
                done = self._channels.cut(item, batch, room)
            elif size and numbers.CHANNEL_OPEN <= item.payload[0] <= numbers.CHANNEL_FAILURE:
                done = self._channels.pass_on(item, batch, self.now)
            elif size:
                batch.append(payload := bytes(item.payload))
                last = payload[0] == numbers.DISCONNECT
                if payload[0] == numbers.GLOBAL_REQUEST:
                    self._requests.note(payload, item.asker, self._liveness.sent)
            if done and item.receipt is not None:
                receipts.append((len(batch), item.receipt))
            room -= size
        if batch:
            self._seal(*batch, receipts=receipts)
        elif receipts:
            self._output.append(Output(b"", receipts))
        if last:
            raise Closed
        self._keying.offer_if_due(self.now, self.logged_in)

    def _seal(self, *payloads: bytes, receipts: Sequence[tuple[int, object]] = ()) -> None:
        wire, frames = self._packets.seal(payloads)
        self._observer.sent(payloads, frames)
        self._liveness.sent += len(wire)
        overhead = 4 + frames.tag_size
        earned = [(sum(frames.lengths[:count]) + count * overhead, each) for count, each in receipts]
        self._output.append(Output(wire, earned))

    # Bytes in

    def space(self) -> tuple[memoryview, int]:
        """Where the link's next bytes go, and how many are sure to come. Ask once `receive` gives `None`.

        It touches nothing that other calls do but `fill` and `receive`, so it may overlap those others.
        """
        space = self._packets.space(self._channels.have_all_closed)
        return space, max(1, self._packets.need - len(self._packets.pending))

    def listen(self) -> bool:
        """Stands for a `receive` that would give `None`, or is false. It may overlap as `space` may."""
        self._listening = (
            not self._deliveries
            and self.error is self._ending is None
            and self._keying.state is State.KEYED
            and self._packets.is_exhausted()
        )
        return self._listening

    @_call
    def fill(self, count: int) -> None:
        self._packets.fill(count)
        # Only a whole packet is an answer: after a corrupted length, the replies pile up unread.
        self._liveness.heard_at = self.now

    @_call
    def end_input(self, network_error: str | None = None) -> None:
        """No more bytes will come. Those that have are still delivered."""
        reason = f"The connection was lost: {network_error}" if network_error else None
        self._ending = Ended(reason or "The server closed the connection", by_network=bool(network_error))

    @_call
    def receive(self) -> Delivery | None:
        """The next delivery, or `None` if that needs more bytes or `trust_host`."""
        self._listening = self.is_amid_stream = False
        keying = self._keying
        while not self._deliveries:
            if keying.state is State.AWAIT_TRUST:
                return None
            if not (
                keying.read_line(self.now) if keying.state is State.AWAIT_VERSION else self._read_packets()
            ):
                self._check_ending()
                self._listening = True
                return None
        return self._deliveries.pop(0)

    def _check_ending(self) -> None:
        if (ending := self._ending) is None:
            return
        if self._keying.state is State.AWAIT_VERSION:
            raise Fault(f"{identification.UNREADABLE}: {str(ending).replace('The', 'the', 1)}")
        if self._packets.pending:
            reason = str(ending) if ending.by_network else "The connection was cut in the middle of a packet"
            raise Ended(reason, between_packets=False, by_network=ending.by_network)
        raise ending

    def _read_packets(self) -> bool:
        packets = self._packets
        if not (payloads := packets.ahead()):
            return False
        count = self._take_runs(payloads) if payloads[0][0] in _IN_RUNS and self._keying.exchanges else 0
        if not (is_run := count > 0):
            count, payload = 1, bytes(payloads[0])
            verdict = self._admit(payload)
            self._observer.received([payload], packets.frames, packets.index)
            if verdict is Verdict.HANDLE:
                self._handle(payload, packets.frames.sequences[packets.index])
            elif verdict is Verdict.NOT_UNDERSTOOD:
                self.not_understood(packets.frames.sequences[packets.index])
        self.is_amid_stream = is_run and (count < len(payloads) or len(self._deliveries) > 1)
        packets.skip(count)
        self._liveness.unanswered = 0
        if len(self._queue) + len(self._output) > _MOST_WAITING:
            raise Fault("The server keeps sending requests, and takes no replies")
        self._keying.offer_if_due(self.now, self.logged_in)
        return True

    def _take_runs(self, payloads: Sequence[Bytes]) -> int:
        """A channel's consecutive data and window adjustments make one delivery of each kind, at most.

        So an observer that stops the session at one run also withholds those before it in the same batch.
        """
        packets, channels = self._packets, self._channels
        parts: list[Bytes] = []
        amounts: list[int] = []
        taken, ours = 0, int.from_bytes(payloads[0][1:5], "big")
        while payloads:
            if payloads[0][0] == numbers.CHANNEL_DATA:
                count = channels.take_data(ours, payloads, parts)
            else:
                count = channels.take_adjustments(ours, payloads, amounts)
            if not count:
                break
            self._observer.received(payloads[:count], packets.frames, packets.index + taken)
            taken, payloads = taken + count, payloads[count:]
        if amounts:
            self._keying.note_adjustment(self.now)
            fields, sequence = uint32s(ours, sum(amounts)), packets.frames.sequences[packets.index]
            self._deliveries.append(Message(numbers.CHANNEL_WINDOW_ADJUST, fields, sequence))
        if parts:
            # The window bounds this, as it does not grow during an exchange.
            if any(parts):
                self._keying.progress_at = self.now
            self._deliveries.append(Data(ours, parts))
        return taken

    def _admit(self, payload: bytes) -> Verdict:
        """Raises for a message that is refused."""
        msg = payload[0]
        if not (self.logged_in and msg in _ON_A_CHANNEL):
            stage = Stage.LOGIN if self._keying.exchanges else Stage.FIRST_EXCHANGE
            stage = Stage.CONNECTION if self.logged_in else stage
            if verdict := self._order.judge(msg, self._keying.awaited, stage, bool(self._channels)):
                return verdict
        fields = read_fields(payload)
        if msg in _ON_A_CHANNEL and not self._channels.admit(msg, fields, self.now):
            return Verdict.PASS_OVER
        if msg == numbers.EXT_INFO and Reader(payload, 1).uint32() >= _MOST_EXTENSIONS:
            return Verdict.NOT_UNDERSTOOD
        if msg == numbers.CHANNEL_EXTENDED_DATA and fields[-1]:
            self._keying.progress_at = self.now
        return Verdict.HANDLE

    def _handle(self, payload: bytes, sequence: int) -> None:
        msg, fields = payload[0], payload[1:]
        if msg == numbers.DISCONNECT:
            reader = Reader(fields)
            try:
                raise Ended(f"The server disconnected (code {reader.uint32()}): {excerpt(reader.string())}")
            except Malformed:
                raise Ended("The server disconnected, with a truncated reason") from None
        if numbers.KEXINIT <= msg <= numbers.NEWKEYS or msg in numbers.KEX_METHOD:
            # A channel that the server opens tells nothing of the round trip, so the exchange must.
            if msg in numbers.KEX_METHOD:
                self._channels.round_trip = min(self._channels.round_trip, self.now - self._keying.asked_at)
            self._keying.step(payload, sequence, self.now)
            if msg == numbers.NEWKEYS:
                self._liveness.confirm(self._liveness.sent)
                # At once, or exchanges that follow closely could hold the queue for ever.
                self._seal_batch()
        elif msg in (numbers.REQUEST_SUCCESS, numbers.REQUEST_FAILURE):
            self._liveness.confirm(self._requests.sent_before_next)
            if reply := self._requests.answer(fields if msg == numbers.REQUEST_SUCCESS else None):
                self._deliveries.append(reply)
        elif msg != numbers.IGNORE and self._concerns_the_program(payload):
            # Old servers leave the service's name out, and a client asks for no other.
            fields = strings(b"ssh-userauth") if msg == numbers.SERVICE_ACCEPT else fields
            self._deliveries.append(Message(msg, fields, sequence))

    def _concerns_the_program(self, payload: bytes) -> bool:
        """Takes note of a message that the layers above will see too, unless it is answered here."""
        msg = payload[0]
        if msg == numbers.UNIMPLEMENTED and (reply := self._requests.not_understood()):
            self._deliveries.append(reply)
            return False
        if msg == numbers.USERAUTH_SUCCESS:
            self.logged_in = True
            self._packets.log_in()
            self._deliveries += self._requests.give_up()
        elif msg == numbers.CHANNEL_OPEN:
            _, theirs, window, largest = read_fields(payload)
            self._channels.pair(theirs, window, largest)
            if self._requests.is_uninvited(payload):
                refusal = bytes([numbers.CHANNEL_OPEN_FAILURE]) + uint32s(theirs, _PROHIBITED)
                self._queue.append(Outgoing(refusal + strings(b"", b"")))
                return False
        return True
