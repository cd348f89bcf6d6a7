"""The two ways that a call fails: the device is lost, or it says no."""

from enum import IntEnum


class DeviceFailure(Exception):
    """The device is missing, dead, hung or failed its self-test. Its connections are lost."""


class Status(IntEnum):
    """Why a device refused a request."""

    UNKNOWN_COMMAND = 1
    WRONG_STATE = 2
    WRONG_LENGTH = 3
    BAD_HANDLE = 4
    UNSUPPORTED_ALGORITHM = 5
    BAD_PEER_VALUE = 6
    NO_FREE_SLOT = 7
    KEYS_EXHAUSTED = 8
    CRYPTO_FAILED = 9


_REASONS = {
    Status.UNKNOWN_COMMAND: "it does not know the command",
    Status.WRONG_STATE: "the connection's state does not allow it",
    Status.WRONG_LENGTH: "a field is missing, empty or too long",
    Status.BAD_HANDLE: "the connection is closed, or belongs to another link",
    Status.UNSUPPORTED_ALGORITHM: "it does not offer that algorithm or combination",
    Status.BAD_PEER_VALUE: "the server sent an invalid key exchange value",
    Status.NO_FREE_SLOT: "it has no free slot; close some connections",
    Status.KEYS_EXHAUSTED: "these keys have sealed all the packets they may; rekey sooner",
    Status.CRYPTO_FAILED: "its cryptographic library failed",
}


class Refused(Exception):
    """The device answered a request with a status. Other connections are unharmed."""

    def __init__(self, status: Status, command: str = "the request") -> None:
        super().__init__(status, command)
        self.status = status
        self.command = command

    def __str__(self) -> str:
        return f"the device refused {self.command}: {_REASONS[self.status]}"
