"""A private OpenSSH server on loopback, with its own keys and home."""

import getpass
import os
import subprocess
from pathlib import Path

from tests.support.tools import free_port, need, wait_until

HOST = "127.0.0.1"


def keygen(path, kind="ed25519", *options):
    subprocess.run(
        [need("ssh-keygen"), "-q", "-t", kind, "-N", "", "-C", "", "-f", path, *options], check=True
    )
    return Path(path)


def public_line(key_path):
    return Path(f"{key_path}.pub").read_text().strip()


class Endpoint:
    """How clients reach a server that has a `host`, `port`, `user`, `user_key` and `known_hosts`."""

    @property
    def login(self):
        """Arguments for `SSHClient.connect`."""
        return {
            "hostname": self.host,
            "port": self.port,
            "username": self.user,
            "key_filename": str(self.user_key),
            "allow_agent": False,
            "look_for_keys": False,
        }

    def connect(self, **options):
        """A logged-in `SSHClient` that knew the host key beforehand."""
        import paramiko

        client = paramiko.SSHClient()
        client.load_system_host_keys(str(self.known_hosts))
        key = {"key_filename": None, "pkey": paramiko.Ed25519Key(filename=str(self.user_key))}
        try:
            client.connect(**{**self.login, **key, **options})
        except BaseException:
            client.close()
            raise
        return client

    def ssh_command(self, *options):
        """The OpenSSH client's command line for this server. It reads no configuration and no agent."""
        defaults = [
            f"UserKnownHostsFile={self.known_hosts}",
            "GlobalKnownHostsFile=/dev/null",
            "StrictHostKeyChecking=yes",
            "UpdateHostKeys=no",
            "IdentityAgent=none",
            "IdentitiesOnly=yes",
            "BatchMode=yes",
        ]
        flags = [flag for option in [*options, *defaults] for flag in ("-o", option)]
        target = ["-i", str(self.user_key), "-p", str(self.port), f"{self.user}@{self.host}"]
        return [need("ssh"), "-F", "/dev/null", *flags, *target]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class Server(Endpoint):
    """A free port, and keys on disk for a server and its user."""

    def __init__(self, folder, host_key_types=("ed25519",)):
        self.folder = Path(folder)
        self.home = self.folder / "home"
        self.home.mkdir(parents=True)
        self.host = HOST
        self.port = free_port()
        self.user = getpass.getuser()
        self.user_key = keygen(self.folder / "user_key")
        self.host_keys = [keygen(self.folder / f"host_{kind}", kind) for kind in host_key_types]
        self.authorized_keys = self.folder / "authorized_keys"
        self.authorized_keys.write_text(public_line(self.user_key) + "\n")
        self.known_hosts = self.folder / "known_hosts"
        self.known_hosts.write_text(
            "".join(f"[{HOST}]:{self.port} {public_line(k)}\n" for k in self.host_keys)
        )


class Sshd(Server):
    """`config` lines come first in sshd_config, so they win over the defaults here."""

    def __init__(self, folder, *config, host_key_types=("ed25519",)):
        super().__init__(folder, host_key_types)
        self.log = self.folder / "sshd.log"
        self._start(config)

    def _start(self, config):
        # sshd reads only the first SetEnv line.
        environment = [line.removeprefix("SetEnv ") for line in config if line.startswith("SetEnv ")]
        lines = [
            " ".join([f"SetEnv HOME={self.home}", *environment]),
            *config,
            f"ListenAddress {HOST}:{self.port}",
            *(f"HostKey {key}" for key in self.host_keys),
            f"AuthorizedKeysFile {self.authorized_keys}",
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "PermitUserRC no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "PrintMotd no",
            "PrintLastLog no",
            "MaxStartups 1000",
            "MaxSessions 1000",
            "Subsystem sftp internal-sftp",
        ]
        path = self.folder / "sshd_config"
        path.write_text("\n".join(lines) + "\n")
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        self.log.touch()
        self.process = subprocess.Popen(
            [need("sshd"), "-D", "-f", path, "-E", self.log], stdin=subprocess.DEVNULL
        )
        wait_until(lambda: "Server listening" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        self.process.terminate()
        self.process.wait()
