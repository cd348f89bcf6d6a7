"""Each property fires on a sabotaged connection, and each mode does what it promises about that."""

import contextlib
import gc
import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import paramiko
import pytest

import rvtee
from rvtee.keys import devices
from rvtee.properties import CATALOGUE, events
from rvtee.weaving.lookup import connection_of
from tests.support import evidence
from tests.support.evidence import output, violated
from tests.support.tools import wait_until
from tests.weaving import sabotage
from tests.weaving.sabotage import CASES, STOCK

LEVELS = {each.number: each.level for each in CATALOGUE}


def test_each_of_the_papers_properties_has_a_case():
    assert {case.property for case in CASES} >= set(range(1, 19))


@pytest.mark.parametrize("mode", ["strict", "enforce"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.property}-{case.play.__name__}")
def test_sabotage_is_caught(stage, case, mode):
    # Stock Paramiko violates 17 on every connection, and a refused key is unknown too.
    bystanders = {17} - {case.property} if case.settings == STOCK else {1} if case.property == 27 else set()
    waivers = [{"property": number, "host": "*", "reason": "another test's"} for number in bystanders]
    rvtee.configure(mode=mode, waive=waivers, **case.settings)
    closes = mode == "strict" or LEVELS[case.property] == "error"

    if closes:
        with pytest.raises(rvtee.PropertyViolation) as raised:
            case.play(stage)
        assert raised.value.property == case.property
        wait_until(lambda: not stage.transport.is_active())
    else:
        try:
            case.play(stage)
        except (paramiko.SSHException, EOFError) as error:  # sshd may mind what rvtee only warns of
            assert not isinstance(error, rvtee.PropertyViolation)  # noqa: PT017
    stage.client.close()
    wait_until(lambda: evidence.replayed().complete)

    verdicts = rvtee.verdicts(stage.client)
    (verdict,) = [each for each in verdicts if each.property == case.property]
    assert verdict.verdict == "violated"
    recorded = evidence.events()
    culprit = recorded[verdict.event]
    assert (culprit["what"], culprit["watch"].get("msg"))[: len(case.at)] == case.at
    replayed = evidence.replayed().verdicts
    assert [(v.verdict, v.event, v.message) for v in replayed] == [
        (v.verdict, v.event, v.message) for v in verdicts
    ]
    if closes:
        assert raised.value.event == verdict.event
        assert stage.sock.written == bytes_cleared_to_send(recorded[: verdict.event])


def bytes_cleared_to_send(recorded):
    lines = [e["watch"]["line"] for e in recorded if e["what"] == "identification" and e["watch"]["outbound"]]
    return sum(len(line) + 2 for line in lines) + sum(
        e["watch"]["size"] for e in recorded if e["what"] == "send"
    )


def test_warn_logs_an_error_level_violation_and_goes_on(stage, caplog):
    rvtee.configure(mode="warn")
    sabotage.none_cipher_is_offered(stage)
    (record,) = [record for record in caplog.records if record.name == "rvtee"]
    assert (record.levelno, record.property, record.property_name) == (logging.ERROR, 4, "no-none-cipher")
    assert (record.host, record.trace) == ("127.0.0.1", str(evidence.only_trace()))


def test_record_judges_nothing_live_but_its_trace_tells(stage, caplog):
    rvtee.configure(mode="record")
    sabotage.none_cipher_is_offered(stage)
    stage.client.close()
    assert not [record for record in caplog.records if record.name == "rvtee"]
    assert violated(stage.client) == violated(evidence.replayed().verdicts) == {4}


def test_off_has_no_events_and_still_uses_the_device(stage):
    rvtee.configure(mode="off")
    gc.collect()
    slots = devices.get("soft").connections()
    sabotage.none_cipher_is_offered(stage)
    assert stage.transport.K is None
    assert devices.get("soft").connections() == slots + 1
    assert not evidence.traces()
    assert {verdict.verdict for verdict in rvtee.verdicts(stage.client)} == {"inconclusive"}


def test_a_warning_that_reached_the_user_allows_the_none_mac(stage):
    def warn_first(proceed, transport):
        transport._log(logging.WARNING, "Offering the MAC none: packets may go unprotected")
        proceed(transport)

    stage.wrap(paramiko.Transport, "_check_banner", warn_first)
    sabotage.none_mac_is_offered(stage)
    assert not violated(stage.client)


def test_debug_level_with_no_handler_to_reach_is_no_violation(stage, monkeypatch):
    logger = logging.getLogger("paramiko")
    monkeypatch.setattr(logger, "propagate", False)
    sabotage.debug_log_is_on(stage)
    assert not violated(stage.client)


def test_warning_comes_once_for_a_host_and_says_what_to_change(sshd, caplog):
    rvtee.configure(device="none")
    for _ in range(3):
        sshd.connect().close()
    (record,) = [record for record in caplog.records if record.name == "rvtee"]
    assert CATALOGUE[16].advice in record.getMessage()


@pytest.mark.parametrize(
    ("pattern", "waived"), [("127.0.0.?", True), ("*:{port}", True), ("*.example", False)]
)
def test_waiver_covers_only_its_hosts_and_is_recorded(stage, caplog, pattern, waived):
    host = pattern.format(port=stage.sshd.port)
    rvtee.configure(waive=[{"property": "no-none-cipher", "host": host, "reason": "lab"}])
    with contextlib.nullcontext() if waived else pytest.raises(rvtee.PropertyViolation):
        sabotage.none_cipher_is_offered(stage)
    verdict = rvtee.verdicts(stage.client)[3]
    assert (verdict.verdict, verdict.waived) == ("violated", waived)
    assert any(record.name == "rvtee" for record in caplog.records) != waived


@pytest.mark.parametrize("settings", [{}, {"harden": False}, STOCK], ids=str)
def test_no_other_thread_sends_while_a_violation_is_being_logged(stage, monkeypatch, settings):
    def send_meanwhile(record):
        with ThreadPoolExecutor(1) as pool:
            errors.append(pool.submit(stage.transport.send_ignore).exception())

    rvtee.configure(**settings)
    stage.connect()
    errors = []
    monkeypatch.setattr(logging.getLogger("rvtee"), "filters", [send_meanwhile])
    connection_of(stage.transport).note(events.Offer(outbound=True, ciphers_out=("none",)))
    stage.client.close()
    (error,) = errors
    assert isinstance(error, rvtee.PropertyViolation)
    wait_until(lambda: evidence.replayed().complete)
    assert stage.sock.written == bytes_cleared_to_send(evidence.events()[: error.event])


@pytest.mark.parametrize("settings", [{}, {"harden": False}, {"device": "none"}, STOCK], ids=str)
def test_every_call_raises_after_a_violation_but_buffered_data_comes_first(stage, settings):
    rvtee.configure(**settings)
    stage.connect()
    stdin, stdout, stderr = stage.client.exec_command("echo hi; cat")
    channel = stdout.channel
    wait_until(channel.recv_ready)
    stage.transport._preferred_ciphers = ("aes128-ctr", "none")
    with pytest.raises(rvtee.PropertyViolation) as raised:
        stage.transport.renegotiate_keys()
    assert channel.recv(100) == b"hi\n"
    calls = [stdout.read, stdout.readline, stderr.read, channel.recv_exit_status, lambda: stdin.write("x")]
    for call in [*calls, lambda: output(stage.client, "true"), stage.client.open_sftp]:
        with pytest.raises(rvtee.PropertyViolation):
            call()
    assert pickle.loads(pickle.dumps(raised.value)).property == 4


def let_time_pass(stage, seconds):
    sabotage.let_time_pass(stage.patch, seconds, "rvtee.evidence.recorder", "rvtee.weaving.driver")


def run_to_the_end(stage):
    """The output ends before the channel does, and the clocks must jump while all is quiet."""
    stage.run()
    wait_until(lambda: any(watch["msg"] == 97 for watch in evidence.watches("receive")))
    stage.transport.global_request("let-the-command-end")


def test_an_hour_breaks_no_property_because_the_keys_change_first(stage):
    run_to_the_end(stage)
    let_time_pass(stage, 3541)
    stage.transport.send_ignore()
    wait_until(lambda: len(evidence.watches("kex_secrets")) == 2)
    stage.transport.global_request("let-the-exchange-end")
    let_time_pass(stage, 3700)
    assert output(stage.client, "echo hi") == b"hi\n"
    assert not violated(stage.client)
    assert not evidence.watches("resumed")


@pytest.mark.parametrize("rekeys", [True, False])
def test_a_suspension_is_no_violation_if_a_rekey_comes_first(stage, rekeys):
    run_to_the_end(stage)
    if not rekeys:
        stage.transport._rvtee.recorder.record(events.Resumed(1.0))
    let_time_pass(stage, 7200 if rekeys else 0)
    assert output(stage.client, "echo hi") == b"hi\n"
    stage.client.close()
    assert len(evidence.watches("resumed")) == 1
    assert violated(stage.client) == violated(evidence.replayed().verdicts) == (set() if rekeys else {18})


def test_audit_of_stock_paramiko_finds_what_the_paper_found(stage):
    rvtee.configure(**STOCK)
    sabotage.stock_paramiko_idles_for_an_hour(stage)
    assert violated(stage.client) == {17, 18}
