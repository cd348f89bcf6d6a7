"""Stands for Paramiko and the program above it: it calls the session, and checks what that delivers."""

from rvtee.evidence.watch import digest
from rvtee.properties import events
from rvtee.session import interfaces as given
from rvtee.session.interfaces import Outgoing
from rvtee.session.window import Growth
from tests.simulation.ledger import Channel, Receipt
from tests.simulation.server import FORWARDED_PORT, UNKNOWN_MESSAGE
from tests.simulation.transport import message
from tests.support.scripted.wire import Msg, Reader


class Program:
    def __init__(self, rng, plan, session, server, state):
        self.rng, self.plan, self.session, self.server, self.state = rng, plan, session, server, state
        self.channels = []  # by our number
        self.receipts = []
        self.questions = []  # the global requests that await a reply
        self.proof = None  # that awaits our trust
        self.exchanges = self.exchanges_wanted = 0
        self.logged_in = self.forwarding = False

    def send(self, *fields):
        self.session.send(Outgoing(message(*fields)))

    def take(self, delivery):
        kind = type(delivery)
        if kind is given.Data:
            self.take_data(self.channels[delivery.channel], 0, b"".join(delivery.parts))
        elif kind is given.Message:
            self.take_message(delivery.number, Reader(delivery.fields), delivery.sequence)
        elif kind is given.HostProof:
            self.proof = delivery
        elif kind is given.Keyed:
            self.exchanges += 1
            assert delivery.number == self.exchanges, "an exchange was not reported"
            if self.exchanges == 1:
                self.send(Msg.SERVICE_REQUEST, "ssh-userauth")
        elif kind is given.Reply and (name := delivery.asker) is not None:
            expected = None if name.startswith("refused") else message(0, name)[1:]
            assert (name, delivery.fields) == (self.questions.pop(0), expected), "a reply went astray"
            self.forwarding |= name == "tcpip-forward"

    def trust(self):
        proof, self.proof = self.proof, None
        self.state(events.Signature(True, digest(proof.exchange_hash), "ssh-ed25519", "SHA256:host"), False)
        self.session.trust_host()

    @staticmethod
    def take_data(channel, stream, data):
        channel.down.arrive(stream, data)
        channel.unread += len(data)

    def take_message(self, number, fields, sequence):
        if Msg.OPEN_CONFIRMATION <= number <= Msg.CHANNEL_FAILURE:
            self.take_on(self.channels[fields.uint32()], number, fields)
        elif number == Msg.SERVICE_ACCEPT:
            self.send(Msg.USERAUTH_REQUEST, "user", "ssh-connection", "none")
        elif number == Msg.USERAUTH_SUCCESS:
            self.logged_in = True
            self.open()
        elif number == Msg.GLOBAL_REQUEST:
            self.send(Msg.REQUEST_FAILURE)
        elif number == Msg.CHANNEL_OPEN:
            assert self.server.offered, "an uninvited channel was delivered"
            channel = self.server.offered.pop(0)
            channel.usable = True
            self.send(Msg.OPEN_CONFIRMATION, channel.server_id, *self.admit(channel))
        elif number == UNKNOWN_MESSAGE:
            self.session.not_understood(sequence)

    def take_on(self, channel, number, fields):
        if number == Msg.OPEN_CONFIRMATION:
            channel.usable = True
        elif number == Msg.OPEN_FAILURE:
            channel.program_closed = channel.program_saw_close = True
        elif number == Msg.EXTENDED_DATA:
            self.take_data(channel, fields.uint32(), fields.string())
        elif number == Msg.CHANNEL_REQUEST:
            # Paramiko answers even where it has closed the channel.
            self.send(Msg.CHANNEL_FAILURE, channel.server_id)
        elif number == Msg.CHANNEL_SUCCESS:
            channel.answers += 1
        elif number in (Msg.EOF, Msg.CLOSE):
            assert channel.down.whole, "the end of a channel overtook its data"
            if number == Msg.CLOSE:
                channel.program_saw_close = True
                self.close(channel)

    # What it does of its own accord

    def open_channels(self):
        return [each for each in self.channels if each.usable and not each.program_closed]

    def admit(self, channel):
        self.channels.append(channel)
        window = 1 << 21 if self.plan.bulky else self.rng.choice((10, 2000, 1 << 15, 1 << 21))
        channel.growth = self.rng.choice((None, Growth()))
        return len(self.channels) - 1, window, 1 << 15

    def open(self):
        channel = Channel()
        self.server.opened.append(channel)
        self.send(Msg.CHANNEL_OPEN, "session", *self.admit(channel))

    def write(self, channel):
        if channel.up.ended:
            return
        rng, stream = self.rng, int(self.rng.random() < 0.2)
        size = 600_000 if self.plan.bulky and channel.packet > 4000 else rng.choice((0, 1, 60, 900, 2500))
        data = channel.up.make(rng, stream, size)
        self.receipts.append(receipt := Receipt(channel, stream, len(channel.up.sent[stream])))
        self.session.send(Outgoing(data, receipt, self.channels.index(channel), stream))

    def read(self, channel):
        if count := self.rng.choice((channel.unread, channel.unread // 2)):
            channel.unread -= count
            channel.read += count
            self.session.consumed(self.channels.index(channel), count, channel.growth)
            channel.most_added = max(channel.most_added, channel.growth.added if channel.growth else 0)

    def ask(self, channel):
        channel.requests += 1
        self.send(Msg.CHANNEL_REQUEST, channel.server_id, str(channel.up.size), True)

    def end(self, channel):
        if not channel.up.ended:
            channel.up.ended = True
            self.send(Msg.EOF, channel.server_id)

    def close(self, channel):
        if not channel.program_closed:
            channel.program_closed = True
            self.send(Msg.CLOSE, channel.server_id)
            self.read(channel)  # as another thread may

    def ask_globally(self):
        name = self.rng.choice(("tcpip-forward", "refused", f"granted-{self.rng.randrange(1000)}"))
        self.questions.append(name)
        request = message(Msg.GLOBAL_REQUEST, name, True, "localhost", FORWARDED_PORT)
        self.session.send(Outgoing(request, asker=name))

    def rekey(self):
        self.exchanges_wanted = self.session.rekey()
