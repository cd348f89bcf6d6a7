"""`rvtee device serve`."""

import os
import pwd

import click

from pysecube import DeviceFailure
from pysecube._link import native_file
from rvtee.cli.options import Failure

_MOST_USERS = 64
_NO_USER = 2**32 - 1


def _user_id(user: str) -> int:
    if user.isascii() and user.isdigit() and int(user) < _NO_USER:
        return int(user)
    try:
        return pwd.getpwnam(user).pw_uid
    except KeyError:
        raise Failure(f"there is no user {user!r}") from None


@click.command()
@click.option("--socket", "path", required=True, metavar="PATH", help="Where to listen.")
@click.option(
    "--allow-user",
    "users",
    multiple=True,
    metavar="USER",
    help="A name or number of a further user who may connect. Repeatable.",
)
@click.option(
    "--state-dir",
    type=click.Path(file_okay=False, resolve_path=True),
    help="The folder for the service's identity keys and seal key. Without it, the service keeps none.",
)
@click.option("--attest", is_flag=True, help="Also serve `rvtee attest`, on PATH.attest. Needs --state-dir.")
def serve(path: str, users: tuple[str, ...], state_dir: str | None, attest: bool) -> None:
    """Run the soft device as a service, until SIGTERM or Ctrl-C.

    Programs reach it with the setting device=unix:PATH. It serves its own user and those named. Put the
    socket in a folder that the service's user owns: clients refuse any other user's socket but root's.
    """
    allowed = sorted({_user_id(user) for user in users} - {os.geteuid()})
    if len(allowed) >= _MOST_USERS:
        raise Failure(f"a service takes at most {_MOST_USERS} users, its own included")
    if not path:
        raise Failure("the socket's path is empty")
    arguments = ["--listen", path, *(word for user in allowed for word in ("--allow-uid", str(user)))]
    if state_dir is not None:
        arguments += ["--state-dir", state_dir]
    if attest:
        if state_dir is None:
            raise Failure("--attest needs --state-dir, for its key and the time of the last request")
        arguments.append("--attest")
    try:
        program = native_file("rvtee-device")
        # The device takes this process's place, so that no interpreter or variable shares it with the keys.
        os.execve(program, [program, *arguments], {})
    except (DeviceFailure, OSError) as error:
        raise Failure(f"the device did not start: {error}") from None
