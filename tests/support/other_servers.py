"""Dropbear and TinySSH on loopback.

Both look for authorized_keys in the home that the password database names. nss_wrapper gives them a database
of their own, so that the real home is never touched.
"""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from tests.support.sshd import HOST, Server
from tests.support.tools import listening, need, wait_until


def _unshared_folder():
    """TinySSH refuses keys below any folder that others may write to, as /tmp is."""
    for folder in (Path(f"/run/user/{os.getuid()}"), Path("/run"), Path(__file__).parent):
        if os.access(folder, os.W_OK) and not any(
            p.stat().st_mode & 0o022 for p in (folder, *folder.parents)
        ):
            return folder
    return (pytest.fail if os.environ.get("CI") else pytest.skip)("no folder is private enough for TinySSH")


class _PrivateHome(Server):
    def __init__(self):
        super().__init__(tempfile.mkdtemp(dir=_unshared_folder(), prefix="rvtee-test-"))
        (self.home / ".ssh").mkdir(mode=0o700)
        shutil.copy(self.authorized_keys, self.home / ".ssh")
        uid, gid = os.getuid(), os.getgid()
        (self.folder / "passwd").write_text(f"{self.user}:*:{uid}:{gid}::{self.home}:/bin/sh\n")
        (self.folder / "group").write_text(f"{self.user}:x:{gid}:\n")
        wrapper = glob.glob("/usr/lib*/**/libnss_wrapper.so") + glob.glob("/usr/lib*/libnss_wrapper.so")
        if not wrapper:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("nss_wrapper is not installed")
        self.environment = {
            "PATH": os.environ["PATH"],
            "LD_PRELOAD": wrapper[0],
            "NSS_WRAPPER_PASSWD": str(self.folder / "passwd"),
            "NSS_WRAPPER_GROUP": str(self.folder / "group"),
        }

    def trust(self, public_line):
        self.known_hosts.write_text(f"[{HOST}]:{self.port} {public_line.strip()}\n")


def _run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


class Dropbear(_PrivateHome):
    def __init__(self):
        super().__init__()
        key = self.folder / "dropbear_key"
        shown = _run(need("dropbearkey"), "-t", "ed25519", "-f", key)
        self.trust(next(line for line in shown.splitlines() if line.startswith("ssh-ed25519")))
        command = [need("dropbear"), "-F", "-E", "-s", "-r", key, "-p", f"{HOST}:{self.port}"]
        self.process = subprocess.Popen([*command, "-P", self.folder / "pid"], env=self.environment)
        wait_until(lambda: listening(self.port))

    def stop(self):
        self.process.terminate()
        self.process.wait()
        shutil.rmtree(self.folder)


class TinySsh(_PrivateHome):
    def __init__(self):
        super().__init__()
        self._keys = self.folder / "tinyssh_keys"
        _run(need("tinysshd-makekey"), self._keys)
        self.trust(_run(need("tinysshd-printkey"), self._keys))
        self._program = need("tinysshd")
        self._children = []
        self._listener = socket.create_server((HOST, self.port))
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self):
        while True:
            try:
                sock, _ = self._listener.accept()
            except OSError:
                return
            with sock:
                command = [self._program, "-v", self._keys]
                self._children.append(
                    subprocess.Popen(command, stdin=sock, stdout=sock, env=self.environment)
                )

    def stop(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
        for child in self._children:
            child.kill()
            child.wait()
        shutil.rmtree(self.folder)
