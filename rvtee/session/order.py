"""Which of the server's messages may come when."""

from dataclasses import dataclass
from enum import Enum, auto

from rvtee.properties import messages as numbers
from rvtee.session.errors import Fault, OutOfOrder

_ANYTIME = (numbers.IGNORE, numbers.UNIMPLEMENTED, numbers.DEBUG)
_LOGIN = range(numbers.USERAUTH_REQUEST, numbers.GLOBAL_REQUEST)
_REQUESTS = (numbers.SERVICE_REQUEST, numbers.USERAUTH_REQUEST, numbers.GLOBAL_REQUEST, numbers.CHANNEL_OPEN)


class Stage(Enum):
    FIRST_EXCHANGE = auto()
    LOGIN = auto()
    CONNECTION = auto()


class Verdict(Enum):
    HANDLE = auto()
    PASS_OVER = auto()
    NOT_UNDERSTOOD = auto()


@dataclass(slots=True)
class Order:
    strict: bool = False
    wrong_guess_follows: bool = False
    _service_accepted: bool = False

    def judge(self, msg: int, awaited: int, stage: Stage, has_channels: bool) -> Verdict | None:
        """`awaited` is the next message of an exchange. Gives `None` for one in its place, or raises."""
        if self.wrong_guess_follows and msg in numbers.KEX_METHOD:
            self.wrong_guess_follows = False
            return Verdict.PASS_OVER
        if msg in (awaited, numbers.DISCONNECT):
            return None
        name = numbers.name_of(msg)
        if stage is Stage.FIRST_EXCHANGE:
            if self.strict:
                raise OutOfOrder(f"In strict-kex mode, but was sent {name}!")
            if msg in _ANYTIME:
                return None
            if 0 < msg < numbers.USERAUTH_REQUEST and msg not in numbers.ASSIGNED:
                return Verdict.NOT_UNDERSTOOD
            raise Fault(f"Expecting packet from ({awaited},), got {msg} ({name})")
        if msg in (numbers.KEXINIT, numbers.NEWKEYS) or (
            msg in numbers.KEX_METHOD and awaited != numbers.KEXINIT
        ):
            raise (OutOfOrder if self.strict else Fault)(f"The server sent {name} out of turn")
        # A program may open a channel without logging in, and a server may let it.
        if msg == 0 or not (stage is Stage.CONNECTION or has_channels or self._may_precede_login(msg)):
            raise Fault(f"The server sent an unexpected {name}")
        # Paramiko would sign again, restart the compression or log us out.
        is_late = stage is Stage.CONNECTION and (msg in _LOGIN or msg == numbers.SERVICE_ACCEPT)
        if is_late or msg in numbers.KEX_METHOD:
            return Verdict.NOT_UNDERSTOOD
        self._service_accepted |= msg == numbers.SERVICE_ACCEPT
        return None

    def _may_precede_login(self, msg: int) -> bool:
        if msg in _REQUESTS or msg not in numbers.ASSIGNED:
            return False
        return self._service_accepted or msg not in _LOGIN
