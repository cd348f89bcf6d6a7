"""`HostKeys` as a mapping, and the files that it saves."""

import copy
import errno
import os
import pickle
import stat
import subprocess
import sys

import paramiko
import pytest
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from tests.support.sshd import keygen

ED = "ssh-ed25519"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return [paramiko.PKey.from_path(keygen(folder / str(number))) for number in range(4)]


def text(key):
    return f"{ED} {key.get_base64()}"


@pytest.fixture
def path(tmp_path, keys):
    a, b, c, d = map(text, keys)
    lines = [
        "\ufeff# caf\udce9\r\n",
        "\r\n",
        f"web,10.0.0.1\t{a}  rack 4\r\n",
        f"*.lab,!bad.lab {b}\n",
        f"one.lab {a}\n",
        f"one.lab {c}\n",
        f"one.lab {c} again\n",
        f"{paramiko.HostKeys.hash_host('hidden')} {c}\n",
        f"@cert-authority *.prod {c}\n",
        f"@revoked * {d}\n",
        f"stolen {d}\n",
        "broken ssh-rsa A\n",
        "future ssh-new AAAA",
    ]
    path = tmp_path / "known_hosts"
    path.write_bytes("".join(lines).encode(errors="surrogateescape"))
    return path


@pytest.fixture
def store(path):
    return paramiko.HostKeys(path)


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_a_store_can_be_pickled(store, keys, protocol):
    assert pickle.loads(pickle.dumps(store, protocol))["web"][ED] == keys[0]


def test_broken_lines_are_named_once(path, caplog):
    paramiko.HostKeys(path).load(path)
    assert [record.getMessage().split(", ", 1)[1] for record in caplog.records] == ["at line 12, 13"]


def test_harden_off_leaves_paramiko_alone(path, monkeypatch):
    monkeypatch.setenv("RVTEE_HARDEN", "0")
    path.write_text("broken ssh-rsa A\n")
    with pytest.raises(InvalidHostKey):
        paramiko.HostKeys(path)


def test_lookups(store, keys):
    assert store["two.lab"][ED] == keys[1]
    assert store["WEB"][ED] == store["one.lab"][ED] == keys[0]
    assert store["hidden"][ED] == keys[2]
    assert [store.check("one.lab", key) for key in keys] == [True, True, True, False]
    assert store.lookup("bad.lab") is None
    assert store.lookup("db.prod") is None
    assert not store.check("stolen", keys[3])
    assert not store["stolen"]


def test_entries_stay_what_dependents_expect(store, path, keys):
    store.load(path)
    assert all(isinstance(entry, HostKeyEntry) for entry in store._entries)
    assert store._entries[0].to_line() == f"web,10.0.0.1 {text(keys[0])}\n"
    assert store.keys()[:5] == ["web", "10.0.0.1", "*.lab", "!bad.lab", "one.lab"]
    assert len(store._entries) == 6
    assert len(dict(store.items())) == len(store) == 7
    assert copy.deepcopy(paramiko.HostKeys(path)).check("web", keys[0])


def test_saving_changes_no_byte(store, path, tmp_path):
    before = path.read_bytes()
    store.save(path)
    store.save(tmp_path / "copy")
    assert path.read_bytes() == (tmp_path / "copy").read_bytes() == before


def test_auto_add_appends_and_keeps_what_others_wrote(sshd, path, keys):
    with paramiko.SSHClient() as client:
        client.load_host_keys(str(path))
        client.set_missing_host_key_policy(paramiko.AutoAddPolicy)
        with path.open("a") as file:
            file.write(f"\n# later\nlate {text(keys[0])}")
        before = path.read_bytes()
        client.connect(**sshd.login)
        assert "late" in client.get_host_keys()
    assert path.read_bytes() == before + b"\n" + sshd.known_hosts.read_bytes()
    assert subprocess.run([*sshd.ssh_command(f"UserKnownHostsFile={path}"), "true"]).returncode == 0


def test_saving_over_the_system_keys_keeps_them(path, keys):
    before = path.read_bytes()
    client = paramiko.SSHClient()
    client.load_system_host_keys(path)
    client.get_host_keys().add("new", ED, keys[0])
    client.save_host_keys(path)
    assert path.read_bytes() == before + f"\nnew {text(keys[0])}\n".encode()


def test_file_never_loaded_is_overwritten(path, keys):
    fresh = paramiko.HostKeys()
    fresh.add("new", ED, keys[0])
    fresh.add(f"x\n@cert-authority * {text(keys[1])}\ny", ED, keys[0])
    fresh.save(path)
    assert path.read_text() == f"new {text(keys[0])}\n"


@pytest.mark.parametrize("through_client", [False, True])
def test_deletions_and_replacements_reach_the_file(path, keys, through_client):
    client = paramiko.SSHClient()
    client.load_host_keys(path)
    store = client.get_host_keys()
    del store["hidden"]
    del store["web"][ED]
    del store["two.lab"]
    store["three.lab"][ED] = keys[2]
    for _ in store["one.lab"]:
        del store["one.lab"][ED]
    store.add("stolen", ED, keys[0])
    for _ in range(2):
        (client.save_host_keys if through_client else store.save)(path)

    for result in (store, paramiko.HostKeys(path)):
        assert [name for name in ("hidden", "web", "one.lab", "two.lab", "bad.lab") if name in result] == []
        assert [result[name][ED] for name in ("10.0.0.1", "four.lab", "three.lab")] == keys[:3]
        assert result.check("stolen", keys[0])
        assert not result.check("three.lab", keys[1])
    for kept in [
        f"\n10.0.0.1\t{text(keys[0])}  rack 4\r\n",
        "# caf",
        "@revoked",
        "@cert-",
        "broken",
        "future",
    ]:
        assert path.read_bytes().count(kept.encode()) == 1


def test_clear_removes_keys_and_authorities_but_no_remark(store, path):
    store.clear()
    store.save(path)
    assert path.read_bytes() == b"\xef\xbb\xbf# caf\xe9\r\n\r\nbroken ssh-rsa A\nfuture ssh-new AAAA"


def test_rewrite_keeps_symlink_and_mode(path, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(path)
    path.chmod(0o640)
    store = paramiko.HostKeys(link)
    del store["web"]
    store.save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert b"web" not in path.read_bytes().replace(b",", b" ").split()


def test_rewrite_keeps_hard_links(store, path, tmp_path):
    os.link(path, tmp_path / "twin")
    del store["web"]
    store.save(path)
    assert "web" not in paramiko.HostKeys(tmp_path / "twin")
    assert (tmp_path / "twin").read_bytes().endswith(b"\nbroken ssh-rsa A\nfuture ssh-new AAAA")


def test_pipe_is_written_and_not_replaced(store, path, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    store.save(tmp_path / "pipe")
    assert os.read(reader, 1 << 16) == path.read_bytes()
    os.close(reader)


def test_failed_rewrite_loses_nothing(store, path, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    del store["web"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="No space"):
            store.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
    store.save(path)
    assert "web" not in paramiko.HostKeys(path)


WRITER = """
import sys, paramiko, rvtee
path, name = sys.argv[1:]
store = paramiko.HostKeys(path)
key = store["web"]["ssh-ed25519"]
print(flush=True)
input()
for number in range(40):
    store.add(f"{name}{number}", key.get_name(), key)
    store.save(path)
    if number % 2:
        del store[f"{name}{number}"]
        store.save(path)
"""


def test_processes_saving_at_once_lose_nothing(path):
    before, known = path.read_bytes(), set(paramiko.HostKeys(path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, path, name], **pipes) for name in "abc"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        os.write(writer.stdin.fileno(), b"\n")
    for writer in writers:
        writer.communicate()
        assert writer.returncode == 0
    assert path.read_bytes().startswith(before)
    assert set(paramiko.HostKeys(path)) - known == {f"{name}{n}" for name in "abc" for n in range(0, 40, 2)}


def test_loading_builds_no_key_and_hashes_no_name(path, keys, monkeypatch):
    """Each of these, done for every line, is what makes Paramiko's own load slow."""
    names = [paramiko.HostKeys.hash_host(f"host{number}") for number in range(2000)]
    path.write_text("".join(f"{name},alias{n} {text(keys[0])}\n" for n, name in enumerate(names)))
    with monkeypatch.context() as patch:
        for target in ("hmac.digest", "paramiko.hostkeys.HMAC", "paramiko.PKey.from_type_string"):
            patch.setattr(target, None)
        store = paramiko.HostKeys(path)
    assert store.check("host1999", keys[0])


def test_store_with_its_own_lookup_is_still_asked(sshd):
    class Directory(paramiko.HostKeys):
        def lookup(self, hostname):
            return paramiko.HostKeys(sshd.known_hosts).lookup(hostname)

    for attribute in ("_host_keys", "_system_host_keys"):
        with paramiko.SSHClient() as client:
            setattr(client, attribute, Directory())
            client.connect(**sshd.login)
            assert client.get_transport().is_authenticated()


def test_certificate_algorithms_are_offered_first_and_once(sshd, path, keys):
    path.write_text(f"@cert-authority * {text(keys[0])}\n{sshd.known_hosts.read_text()}")
    with paramiko.SSHClient() as client:
        client.load_system_host_keys(path)
        client.connect(**sshd.login)
        offer = client.get_transport().preferred_keys
    assert offer[0] == "ssh-ed25519-cert-v01@openssh.com"
    assert len(set(offer)) == len(offer)
    assert max(name.count("@") for name in offer) == 1
