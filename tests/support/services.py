"""nginx and a private Docker engine, on loopback and a Unix socket."""

import contextlib
import getpass
import io
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.support.sshd import public_line
from tests.support.tools import free_port, listening, need, wait_until


@contextlib.contextmanager
def _running(command, **options):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def nginx(folder, root):
    """Serves `root`, and yields the port."""
    port = free_port()
    paths = " ".join(
        f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    user = f"user {getpass.getuser()};" if os.geteuid() == 0 else ""
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; {user} pid {folder}/pid; events {{}}\n"
        f"http {{ access_log off; sendfile on; {paths}\n"
        f"server {{ listen 127.0.0.1:{port}; root {root}; }} }}\n"
    )
    with _running([need("nginx"), "-e", folder / "error.log", "-c", folder / "nginx.conf"]):
        wait_until(lambda: listening(port), what="nginx's start")
        yield port


def furnish_home(home, server):
    """Gives a home the key and known_hosts by which programs find their own way to `server`."""
    (home / ".ssh").mkdir(parents=True, exist_ok=True)
    shutil.copy(server.known_hosts, home / ".ssh/known_hosts")
    shutil.copy(server.user_key, home / ".ssh/id_ed25519")
    (home / ".ssh/id_ed25519.pub").write_text(public_line(server.user_key))


class Engine:
    IMAGE = "busybox:local"

    def __init__(self, url):
        import docker

        self.url = url
        self.client = docker.DockerClient(url, version="1.41", timeout=600)

    def answers(self):
        with contextlib.suppress(OSError):
            return self.client.ping()
        return False

    def import_busybox(self):
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
            tar.add(need("busybox"), "bin/busybox")
        self.client.api.import_image_from_data(archive.getvalue(), *self.IMAGE.split(":"))

    def run(self, *command, **options):
        """Runs a busybox command to its end, with no network and little memory."""
        container = self.client.containers.run(
            self.IMAGE,
            ["/bin/busybox", *command],
            detach=True,
            network_mode="none",
            mem_limit="64m",
            **options,
        )
        assert container.wait()["StatusCode"] == 0, container.logs(tail=5)
        return container


@contextlib.contextmanager
def docker_engine():
    """Skips, and says why, where no engine will start or run a container."""
    import docker.errors

    program = shutil.which("dockerd", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None or os.geteuid() != 0:
        pytest.skip("a Docker engine needs dockerd and root")
    # A socket's path is limited to about 100 characters.
    with tempfile.TemporaryDirectory(prefix="engine-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        engine = Engine(f"unix://{folder}/socket")
        (folder / "daemon.json").write_text(f'{{"deprecated-key-path": "{folder}/key.json"}}')
        command = [program, "--host", engine.url, "--config-file", folder / "daemon.json"]
        command += [f"--{option}={folder}/{option}" for option in ("data-root", "exec-root", "pidfile")]
        command += [f"--{option}=false" for option in ("iptables", "ip6tables", "ip-forward", "ip-masq")]
        command += ["--bridge=none", "--storage-driver=vfs"]
        with open(folder / "log", "w") as log, _running(command, stdout=log, stderr=log) as process:
            try:
                wait_until(lambda: process.poll() is not None or engine.answers(), 60, "the engine's start")
                engine.import_busybox()
                engine.run("true")
            except (OSError, docker.errors.DockerException) as error:
                last_words = (folder / "log").read_text().strip().rpartition("\n")[2]
                pytest.skip(f"no Docker engine will run a container here: {error}; {last_words}")
            yield engine
