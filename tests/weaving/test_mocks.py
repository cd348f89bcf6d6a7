"""Programs' own tests put mocks in Paramiko's objects, and a mock has every attribute, rvtee's too."""

from unittest.mock import MagicMock

import paramiko

import rvtee  # noqa: F401


def test_a_file_over_a_mock_channel_reads_as_in_stock_paramiko():
    channel = MagicMock()
    channel.recv.side_effect = [b"hello", b""]
    assert paramiko.ChannelFile(channel, "rb").read() == b"hello"
    assert channel.recv.call_args.args == (paramiko.BufferedFile._DEFAULT_BUFSIZE,)


def test_a_channel_over_a_mock_transport_sends_through_it():
    channel, transport = paramiko.Channel(1), MagicMock()
    transport._sanitize_packet_size = lambda size: size
    transport.get_log_channel.return_value = "paramiko.transport"
    channel._set_transport(transport)
    channel._set_remote_channel(1, 1 << 20, 1 << 15)
    channel.sendall(b"hello")
    assert transport._send_user_message.call_args.args[0].asbytes().endswith(b"hello")
