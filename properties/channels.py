"""The connection layer. A table holds a channel only from its opening until both CLOSEs."""

import msgspec

from rvtee.monitors import Property, allow, on, require
from rvtee.monitors.automaton import Rule
from rvtee.properties.events import Packets, Receive, Send
from rvtee.properties.messages import (
    CHANNEL_CLOSE,
    CHANNEL_DATA,
    CHANNEL_EOF,
    CHANNEL_EXTENDED_DATA,
    CHANNEL_OPEN,
    CHANNEL_OPEN_CONFIRMATION,
    CHANNEL_OPEN_FAILURE,
    CHANNEL_REQUEST,
    CHANNEL_WINDOW_ADJUST,
    GLOBAL_REQUEST,
    REQUEST_FAILURE,
    REQUEST_SUCCESS,
    UNIMPLEMENTED,
    USERAUTH_SUCCESS,
    name_of,
)

_DATA = (CHANNEL_DATA, CHANNEL_EXTENDED_DATA)
_OPENING = (CHANNEL_OPEN, CHANNEL_OPEN_CONFIRMATION)


class Channel(msgspec.Struct, gc=False):
    ours: int | None = None
    theirs: int | None = None
    our_window: int = 0
    their_window: int = 0
    tolerance: int = 0
    sent_eof: bool = False
    sent_close: bool = False
    received_close: bool = False


class Channels(msgspec.Struct):
    """A message names its channel by the recipient's id: theirs when we send, ours when we receive."""

    by_ours: dict[int | None, Channel] = msgspec.field(default_factory=dict)
    by_theirs: dict[int | None, Channel] = msgspec.field(default_factory=dict)
    blind: bool = False  # an event lacked an id or an amount, so the table may be wrong

    def _addressed(self, event: Packets) -> Channel | None:
        if event.channel is None:
            self.blind = True
        return (self.by_theirs if type(event) is Send else self.by_ours).get(event.channel)

    def open_ours(self, event: Send) -> None:
        ours, window = event.sender, event.amount
        channel = Channel() if event.msg == CHANNEL_OPEN else self._addressed(event)
        if ours is None or window is None:
            self.blind = True
        elif channel is not None:
            channel.ours = ours
            channel.our_window = window
            channel.tolerance = window // 10
            self.by_ours[ours] = channel

    def open_theirs(self, event: Receive) -> None:
        theirs, window = event.sender, event.amount
        channel = Channel() if event.msg == CHANNEL_OPEN else self._addressed(event)
        if theirs is None or window is None:
            self.blind = True
        elif channel is not None:
            if (
                channel.theirs is not None and self.by_theirs.get(channel.theirs) is channel
            ):  # confirmed twice
                del self.by_theirs[channel.theirs]
            channel.theirs = theirs
            channel.their_window += window
            self.by_theirs[theirs] = channel

    def close(self, event: Packets) -> None:
        channel = self._addressed(event)
        if channel is None:
            return
        if event.msg == CHANNEL_OPEN_FAILURE:
            if None not in (channel.ours, channel.theirs):
                return  # the peer's slip: the channel is open already
            channel.sent_close = channel.received_close = True
        elif type(event) is Send:
            channel.sent_close = True
        else:
            channel.received_close = True
        if channel.sent_close and channel.received_close:
            if self.by_ours.get(channel.ours) is channel:
                del self.by_ours[channel.ours]
            if self.by_theirs.get(channel.theirs) is channel:
                del self.by_theirs[channel.theirs]
            if not (self.by_ours or self.by_theirs):  # An emptied dict keeps its table.
                self.by_ours, self.by_theirs = {}, {}

    def adjust(self, event: Packets) -> None:
        channel = self._addressed(event)
        if event.amount is None:
            self.blind = True
        elif channel and type(event) is Send:
            channel.our_window += event.amount
        elif channel:
            channel.their_window += event.amount

    def note_eof(self, event: Send) -> None:
        if channel := self._addressed(event):
            channel.sent_eof = True

    def within_their_window(self, event: Send) -> bool | None:
        channel = self.by_theirs.get(event.channel)
        if channel is None or event.amount is None:
            return self._judge_stray(event)
        channel.their_window = left = channel.their_window - event.amount
        return True if left >= 0 else self._refute()

    def within_our_window(self, event: Receive) -> bool | None:
        channel = self.by_ours.get(event.channel)
        if channel is None or event.amount is None:
            return self._judge_stray(event)
        channel.our_window = left = channel.our_window - event.amount
        return (
            left + channel.tolerance >= 0
            or channel.sent_close  # data for a closed channel is not kept
            or channel.received_close
            or self._refute()
        )

    def still_writable(self, event: Send) -> bool | None:
        channel = self.by_theirs.get(event.channel)
        if channel is None:
            return None if event.channel is None else self._refute()
        return not (channel.sent_eof or channel.sent_close) or self._refute()

    def id_is_free(self, event: Send) -> bool | None:
        taken = event.sender in self.by_ours
        self.open_ours(event)
        return self._refute() if taken else None if event.sender is None else True

    def _judge_stray(self, event: Packets) -> bool | None:
        """Data for no open channel has no window to overrun."""
        return None if self.blind or event.channel is None or event.amount is None else True

    def _refute(self) -> bool | None:
        return None if self.blind else False


_BOOKKEEPING: list[Rule] = [
    on(Send, _OPENING, do=Channels.open_ours),
    on(Receive, _OPENING, do=Channels.open_theirs),
    on(Packets, (CHANNEL_OPEN_FAILURE, CHANNEL_CLOSE), do=Channels.close),
]

CHANNEL_FLOW_CONTROL = Property(
    32,
    "channel-flow-control",
    level="error",
    source="RFC 4254 section 5.2; the limit on what is kept is rvtee's policy",
    summary="No data is sent past the peer's window, or kept past our own by more than a tenth.",
    advice="Turn hardening on, which refuses a server that overruns the window.",
    variables=Channels,
    rules=[
        require(
            Send,
            _DATA,
            check=Channels.within_their_window,
            message=lambda v, e: (
                f"data was sent {-v.by_theirs[e.channel].their_window:,} bytes past the peer's window"
            ),
        ),
        require(
            Receive,
            _DATA,
            check=Channels.within_our_window,
            message=lambda v, e: f"data was kept {-v.by_ours[e.channel].our_window:,} bytes past our window",
        ),
        on(Packets, CHANNEL_WINDOW_ADJUST, do=Channels.adjust),
        *_BOOKKEEPING,
    ],
)

CHANNEL_CLOSE_ORDER = Property(
    33,
    "channel-close-order",
    source="RFC 4254 section 5.3",
    summary="No data follows our EOF or CLOSE, and a channel id is reused only after both CLOSEs.",
    advice="Turn hardening on, and finish writing to a channel before another thread shuts or closes it.",
    variables=Channels,
    rules=[
        require(
            Send,
            _DATA,
            check=Channels.still_writable,
            message=lambda _, e: f"{name_of(e.msg)} was sent to channel {e.channel} after our EOF or CLOSE",
        ),
        require(
            Send,
            _OPENING,
            check=Channels.id_is_free,
            message=lambda _, e: f"channel id {e.sender} was reused before both CLOSEs",
        ),
        on(Send, CHANNEL_EOF, do=Channels.note_eof),
        *_BOOKKEEPING,
    ],
)

_FORWARDED_TCP = "forwarded-tcpip"
_INVITED_BY = {
    "x11-req": "x11",
    "auth-agent-req@openssh.com": "auth-agent@openssh.com",
    "streamlocal-forward@openssh.com": "forwarded-streamlocal@openssh.com",
}
_NEEDS_INVITATION = frozenset((_FORWARDED_TCP, *_INVITED_BY.values()))


class Forward(msgspec.Struct, eq=False, gc=False):
    asked: int | None
    granted: int | None  # None until the server names the port that it chose

    def covers(self, port: int | None) -> bool:
        return self.granted is None or port in (self.asked, self.granted)


class Invitations(msgspec.Struct):
    """A forward stands from its request until that fails, or until its cancellation is confirmed."""

    kinds: frozenset[str] = frozenset()
    forwards: list[Forward] = msgspec.field(default_factory=list)
    requests: int = 0
    replies: int = 0
    awaited: dict[int, tuple[bool, Forward]] = msgspec.field(default_factory=dict)  # True for a cancellation
    in_earnest: set[int] = msgspec.field(default_factory=set)  # the open requests that are no keepalives
    knocking: dict[int | None, tuple[bool | None, Receive]] = msgspec.field(default_factory=dict)
    fault: str = ""

    def note_request(self, event: Send) -> None:
        if event.name in _INVITED_BY:
            self.kinds |= {_INVITED_BY[event.name]}
        if event.msg != GLOBAL_REQUEST:
            return
        forward = Forward(event.port, event.port or None)
        if event.name == "tcpip-forward":
            self.forwards.append(forward)
        if event.want_reply:
            self.requests += 1
            if not (event.name or "").startswith("keepalive"):
                self.in_earnest.add(self.requests)
            if event.name in ("tcpip-forward", "cancel-tcpip-forward"):
                self.awaited[self.requests] = (event.name != "tcpip-forward", forward)

    def note_reply(self, event: Receive) -> None:
        self.replies = min(self.replies + 1, self.requests)
        self.in_earnest.discard(self.replies)
        if self.replies not in self.awaited:
            return
        cancels, forward = self.awaited.pop(self.replies)
        succeeded = event.msg == REQUEST_SUCCESS
        if cancels and succeeded:
            matches = [each for each in self.forwards if forward.asked in (each.asked, each.granted)]
            if matches:
                self.forwards.remove(matches[0])
        elif not cancels and succeeded:
            forward.granted = forward.granted or event.port
        elif not cancels and forward in self.forwards:
            self.forwards.remove(forward)

    def keepalive_is_next(self, _: Receive) -> bool:
        """Some servers answer a keepalive with UNIMPLEMENTED, and no reply will follow."""
        return self.replies < self.requests and self.replies + 1 not in self.in_earnest

    def forget_early_requests(self, _: Receive) -> None:
        """A server answers a request made before the login with UNIMPLEMENTED, not with a reply."""
        self.replies = self.requests
        self.awaited.clear()

    def note_open(self, event: Receive) -> None:
        invited: bool | None = None
        if event.name == _FORWARDED_TCP:
            if event.port is not None or not self.forwards:
                invited = any(forward.covers(event.port) for forward in self.forwards)
        elif event.name is not None:
            invited = event.name in self.kinds or event.name not in _NEEDS_INVITATION
        self.knocking[event.sender] = (invited, event)

    def note_refusal(self, event: Send) -> None:
        self.knocking.pop(event.channel, None)

    def was_invited(self, event: Send) -> bool | None:
        if event.channel not in self.knocking:
            return None
        invited, opening = self.knocking.pop(event.channel)
        self.fault = f"{opening.name} channel" + ("" if opening.port is None else f" for port {opening.port}")
        return invited


UNREQUESTED_CHANNELS_REFUSED = Property(
    34,
    "unrequested-channels-refused",
    level="error",
    source="RFC 4254 sections 6.3.2 and 7.2; for agents and sockets, OpenSSH's behaviour",
    summary="An X11, agent or forwarded channel is accepted only if the client asked for it.",
    advice="Turn hardening on, which refuses such channels, and find out why the server opened one.",
    variables=Invitations,
    rules=[
        on(Send, (GLOBAL_REQUEST, CHANNEL_REQUEST), do=Invitations.note_request),
        on(Receive, (REQUEST_SUCCESS, REQUEST_FAILURE), do=Invitations.note_reply),
        on(Receive, UNIMPLEMENTED, when=Invitations.keepalive_is_next, do=Invitations.note_reply),
        on(Receive, USERAUTH_SUCCESS, do=Invitations.forget_early_requests),
        on(Receive, CHANNEL_OPEN, do=Invitations.note_open),
        allow(Send, CHANNEL_OPEN_FAILURE, do=Invitations.note_refusal),
        require(
            Send,
            CHANNEL_OPEN_CONFIRMATION,
            check=Invitations.was_invited,
            message=lambda v, _: f"the client accepted an unrequested {v.fault}",
        ),
    ],
)
