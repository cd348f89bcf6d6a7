"""Runs the very text of the recipes in docs/tools.md."""

import hashlib
import json
import re
from pathlib import Path

import pytest

from tests.support import evidence
from tests.support.services import Engine, docker_engine, nginx
from tests.support.sshd import public_line

DOC = (Path(__file__).parents[2] / "docs/tools.md").read_text()
SECTIONS = dict(re.findall(r"^#{2,3} ([^\n]+)\n(.*?)(?=^#{2,3} |\Z)", DOC, re.MULTILINE | re.DOTALL))
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def follow(site, heading, **variables):
    """Saves the section's titled blocks as files, and runs its shell block."""
    blocks = BLOCK.findall(SECTIONS[heading])
    for _, title, text in blocks:
        if title:
            (site.work / title).write_text(text)
    (script,) = (text for language, _, text in blocks if language == "sh")
    return site.shell(script, **variables)


def test_every_recipe_is_run():
    runnable = {heading for heading, text in SECTIONS.items() if "```sh\n" in text}
    assert runnable == set(re.findall(r'follow\(\w+, "(.+?)"', Path(__file__).read_text()))


def test_doctor(site):
    assert "self-test passed" in follow(site, "rvtee doctor").stdout


def test_pytest(site):
    assert "1 passed" in follow(site, "pytest").stdout
    site.assert_protected()


def test_fabric(site):
    result = follow(site, "Fabric")
    assert hashlib.sha256(site.release).hexdigest() in result.stdout
    assert "rvtee: 1 connection to 1 host, 0 violations." in result.stderr
    site.assert_protected()


def test_netmiko(site):
    assert follow(site, "Netmiko").stdout.split() == ["Linux"]
    site.assert_protected()


@pytest.mark.paramiko4
def test_netmiko_reaches_old_gear(make_site, start_sshd):
    old = ["KexAlgorithms diffie-hellman-group1-sha1", "HostKeyAlgorithms ssh-rsa", "Ciphers 3des-cbc"]
    site = make_site(start_sshd(*old, "MACs hmac-sha1", host_key_types=("rsa",)))
    assert follow(site, "Netmiko").stdout.split() == ["Linux"]
    site.assert_protected(warnings=[25])


@pytest.mark.paramiko4
def test_pyinfra(site):
    follow(site, "pyinfra")
    assert site.delivered()
    site.assert_protected()


def test_ansible(site):
    result = follow(site, "Ansible")
    assert re.search(r"ok=2 +changed=1 +unreachable=0 +failed=0", result.stdout)
    assert site.delivered()
    assert "rvtee: 2 connections to 1 host, 0 violations." in result.stderr
    site.assert_protected(connections=2)
    workers = {json.loads(path.read_text().partition("\n")[0])["pid"] for path in evidence.traces()}
    assert len(workers) == 2


def test_sshtunnel(site, tmp_path):
    with nginx(tmp_path, site.work) as port:
        follow(site, "sshtunnel", HTTP_PORT=port)
    assert site.fetched()
    site.assert_protected()


def test_scp(site):
    assert follow(site, "scp").stdout == "[]\n"
    assert site.delivered()
    assert site.fetched()
    site.assert_protected()


def test_fsspec(site):
    follow(site, "fsspec")
    assert site.delivered()
    assert site.fetched()
    site.assert_protected()


def test_strict_fsspec_sends_nothing_to_a_server_whose_key_has_changed(site, home):
    line = f"[{site.server.host}]:{site.server.port} {public_line(site.server.user_key)}\n"
    (home / ".ssh/known_hosts").write_text(line)
    assert "rvtee.PropertyViolation" in follow(site, "fsspec", status=1, RVTEE_MODE="strict").stderr
    assert not list(site.remote.iterdir())
    assert [watch["standing"] for watch in evidence.watches("host_key")] == ["contradicted"]


def test_smart_open(site):
    follow(site, "smart_open")
    assert site.delivered()
    assert site.fetched()
    site.assert_protected()


def test_docker(make_site, start_sshd):
    with docker_engine() as engine:
        site = make_site(start_sshd(f"SetEnv DOCKER_HOST={engine.url}"))
        result = follow(site, "Docker SDK", IMAGE=Engine.IMAGE)
    assert result.stdout.split() == [str(number) for number in range(1, 1001)]
    site.assert_protected()
