"""Runs Paramiko programs, each in a fresh fork of a process that has already done the imports.

Usage: worker.py DESCRIPTOR [MODULE...]. A socket passed over DESCRIPTOR carries one job and its report, each
a line of JSON. The fork lives until that socket is closed, and the worker until DESCRIPTOR is.
"""

import importlib
import json
import logging
import os
import signal
import socket
import sys
import threading
import time

import paramiko


def memory(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) * 1024


def run_command(client, job, output):
    if job["rekey_bytes"]:
        paramiko.Packetizer.REKEY_BYTES = job["rekey_bytes"]
    # Paramiko 4 asks for groups from 1,024 bits up. The catalogue is written for what 5 and OpenSSH ask.
    paramiko.kex_gex.KexGexSHA256.min_bits = 2048
    timeouts = {"banner_timeout": 1, "auth_timeout": 1} if job["impatient"] else {}

    def make_transport(*args, **kwargs):
        transport = paramiko.Transport(*args, **kwargs)
        if job["impatient"]:
            transport.handshake_timeout = transport.clear_to_send_timeout = 1
        return transport

    client.load_system_host_keys(job["known_hosts"])
    key = {"key_filename": None, "pkey": paramiko.Ed25519Key(filename=job["login"]["key_filename"])}
    client.connect(
        **job["login"] | key, compress=job["compress"], transport_factory=make_transport, **timeouts
    )
    transport = client.get_transport()
    if job["keepalive"]:
        transport.set_keepalive(0.4)
    if job["forward"]:
        transport.request_port_forward("localhost", job["forward"])
    channel = transport.open_session()
    channel.exec_command("anything")
    if job["upload"]:
        channel.sendall(bytes(job["upload"]))
        channel.shutdown_write()
    if job["slow_reader"]:
        channel.status_event.wait(job["patience"] / 2)
    while data := channel.recv(1 << 16):
        output += data
    return channel.recv_exit_status()


def run_job(job):
    client, output, report = paramiko.SSHClient(), bytearray(), {}

    def program():
        try:
            report["status"] = run_command(client, job, output)
        except Exception as error:
            report["error_types"] = [kind.__name__ for kind in type(error).__mro__]
            report["error"] = str(error)

    baseline, deadline = memory("VmRSS"), time.monotonic() + job["patience"]
    thread = threading.Thread(target=program, daemon=True)
    thread.start()
    while thread.is_alive() and time.monotonic() < deadline and memory("VmHWM") - baseline <= job["memory"]:
        thread.join(0.02)
    summary = report | {"hung": thread.is_alive(), "memory": memory("VmHWM") - baseline}
    transport = client.get_transport()
    if not summary["hung"]:
        client.close()
        if transport is not None:
            transport.join(job["patience"])
    if transport is not None and "rvtee" in sys.modules:
        verdicts = sys.modules["rvtee"].verdicts(transport)
        summary["violated"] = [verdict.property for verdict in verdicts if verdict.verdict == "violated"]
    return summary | {"output": output[: 1 << 23].decode("latin-1")}


def serve_fork(line):
    with line.makefile("rw") as stream:
        job = json.loads(stream.readline())
        signal.alarm(int(job["patience"]) + 30)
        print(json.dumps(run_job(job)), file=stream, flush=True)
        stream.read()


def main(descriptor, *modules):
    for module in modules:
        importlib.import_module(module)
    logging.getLogger().addHandler(logging.NullHandler())
    control = socket.socket(fileno=int(descriptor))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as line:
            if os.fork() == 0:
                try:
                    control.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    serve_fork(line)
                except BaseException:
                    sys.excepthook(*sys.exc_info())
                finally:
                    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
