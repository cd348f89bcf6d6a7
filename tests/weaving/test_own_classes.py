"""A program's own subclasses work as they do in Paramiko, and go when it drops them."""

import gc
import socket
import weakref

import paramiko
import pytest
from paramiko.kex_curve25519 import KexCurve25519

import rvtee
from tests.support.tools import wait_until


@pytest.fixture(autouse=True, params=[True, False], ids=["hardened", "watched"])
def harden(request):
    rvtee.configure(harden=request.param)


def test_a_transport_may_have_a_method_that_another_of_paramikos_classes_has(sshd):
    class Own(paramiko.Transport):
        def ensure_session(self):
            return "the program's"

    with sshd.connect(transport_factory=Own) as client:
        assert client.exec_command("echo hello")[1].read() == b"hello\n"
        assert client.get_transport().ensure_session() == "the program's"


def own_transport(sshd, job):
    class Own(paramiko.Transport):
        def auth_publickey(self, *args, **kwargs):
            job.add("used")
            return super().auth_publickey(*args, **kwargs)

    return {"transport_factory": Own}


def own_socket(sshd, job):
    class Own(socket.socket):
        def send(self, *args):
            job.add("used")
            return super().send(*args)

    sock = Own()
    sock.connect((sshd.host, sshd.port))
    return {"sock": sock}


def own_exchange(sshd, job):
    class Exchange(KexCurve25519):
        def start_kex(self):
            job.add("used")
            super().start_kex()

    class Own(paramiko.Transport):
        _preferred_kex = ("curve25519-sha256@libssh.org",)
        _kex_info = dict.fromkeys(_preferred_kex, Exchange)

    return {"transport_factory": Own}


@pytest.mark.parametrize("options", [own_transport, own_socket, own_exchange])
def test_what_a_subclass_refers_to_is_freed_after_its_connection(sshd, options):
    job = set()
    sshd.connect(**options(sshd, job)).close()
    assert job == {"used"}
    reference = weakref.ref(job)
    del job
    wait_until(lambda: (gc.collect(), reference() is None)[1], seconds=10)
