"""Listens on loopback, and plays a script to each client that connects."""

import contextlib
import socket
import threading
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.scripted.exchange import HostKey
from tests.support.scripted.peer import PASSWORD, Algorithms, Peer
from tests.support.sshd import HOST, Endpoint
from tests.support.tools import wait_until


class ScriptedServer(Endpoint):
    """`algorithms` are the fields of `Algorithms`. An error in a script is raised on leaving the block."""

    user = "scripted"
    password = PASSWORD

    def __init__(self, folder, script=lambda peer: None, key=None, **algorithms):
        self.script, self.algorithms = script, Algorithms(**algorithms)
        self.key, self._user_key = key or HostKey(), HostKey()
        self.peers, self.errors, self._threads = [], [], []
        self._listener = socket.create_server((HOST, 0))
        self.host, self.port = self._listener.getsockname()
        folder = Path(folder) / f"scripted-{self.port}"
        folder.mkdir(parents=True, exist_ok=True)
        self.known_hosts = folder / "known_hosts"
        self.known_hosts.write_text(f"[{HOST}]:{self.port} {self.key.line}\n")
        self.user_key = folder / "user_key"
        self.user_key.touch(0o600)
        self.user_key.write_bytes(
            self._user_key.private.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
        )
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def finished(self, index=0):
        """The `Peer` of a connection, once the client has left and all that it sent is recorded."""
        wait_until(lambda: len(self._threads) > index, what="a connection")
        self._threads[index].join(20)
        assert not self._threads[index].is_alive(), "the client has not left"
        return self.peers[index]

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                sock, _ = self._listener.accept()
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                peer = Peer(sock, self.algorithms, self.key, self._user_key)
                thread = threading.Thread(target=self._serve, args=[peer], daemon=True)
                self.peers.append(peer)
                thread.start()
                self._threads.append(thread)

    def _serve(self, peer):
        with peer.sock:
            try:
                peer.play(self.script)
            except Exception as error:
                self.errors.append(error)

    def stop(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        for peer, thread in zip(self.peers, self._threads, strict=True):
            with contextlib.suppress(OSError):
                peer.sock.shutdown(socket.SHUT_RDWR)
            thread.join()

    def __exit__(self, *_):
        self.stop()
        if self.errors:
            raise self.errors[0]
