"""An SSH server for tests that does what a script says. It shares no code with Paramiko or the device.

A script bends one step of an ordinary session, and the server plays the steps before and after it:

    def unknown_message(peer):
        peer.until("finish")                # logged in, and the first half of OUTPUT is sent
        sequence = peer.send(15)
        assert peer.expect(Msg.UNIMPLEMENTED).fields().uint32() == sequence

    with ScriptedServer(tmp_path, unknown_message, cipher="aes128-ctr") as server:
        with server.connect() as client:
            assert client.exec_command("anything")[1].read() == OUTPUT
        print(server.finished().heard)      # every packet that the client sent

`Peer` has the steps, `Algorithms` the options, and `catalogue` many ready-made scripts.
"""

from tests.support.scripted.exchange import HostKey, modp
from tests.support.scripted.peer import FIRST_HALF, OUTPUT, SECOND_HALF, Algorithms, Peer
from tests.support.scripted.server import ScriptedServer
from tests.support.scripted.wire import ClientGone, Msg, Raw, encode, mpint

__all__ = [
    "FIRST_HALF",
    "OUTPUT",
    "SECOND_HALF",
    "Algorithms",
    "ClientGone",
    "HostKey",
    "Msg",
    "Peer",
    "Raw",
    "ScriptedServer",
    "encode",
    "modp",
    "mpint",
]
