import socket
import threading

import pytest

from airflow_pipeplugin.workers import protocol as p
from airflow_pipeplugin.workers.channel import Channel
from airflow_pipeplugin.workers.child import serve
from airflow_pipeplugin.workers.info import set_worker_info
from airflow_pipeplugin.workers.outbox import Outbox
from airflow_pipeplugin.workers.server import OutOfRangeError, Role, Server

WORDS = ["ab", "cde"]


def letters(index):
    if index >= len(WORDS):
        raise OutOfRangeError(index)
    yield from WORDS[index]


class Peer:
    """The real worker loop, on a thread, behind a real channel."""

    def __init__(self):
        self.channel, self.theirs = map(Channel, socket.socketpair())
        self.client = p.Client()
        server = Server(Role(lambda: letters, 0, 1, WORDS), Outbox(self.theirs.send, self.theirs.pack))
        self.thread = threading.Thread(target=serve, args=(self.theirs, server))
        self.thread.start()

    def ask(self, request):
        self.client.request(request)
        self.channel.send(request)
        reply = self.channel.receive(30)
        self.client.reply(reply)
        return reply

    def values(self, request):
        return [self.channel.unpack(value) for value in self.ask(request).values]


@pytest.fixture
def peer():
    peer = Peer()
    assert peer.ask(p.Epoch(p.CONTROL, 1)) == p.Done(p.CONTROL)
    yield peer
    assert peer.ask(p.Terminate(p.CONTROL)) == p.Done(p.CONTROL)
    peer.thread.join()
    peer.channel.close()
    peer.theirs.close()
    set_worker_info(None)


def test_an_iterable_is_reset_then_read_until_it_stops(peer):
    assert peer.ask(p.Reset(1, 0)) == p.Done(1)
    assert peer.values(p.Next(1, credit=1)) == ["a"]
    assert peer.values(p.Next(1, credit=1)) == ["b"]
    assert peer.ask(p.Next(1, credit=1)) == p.Stop(1)


def test_next_before_a_reset_or_after_a_stop_is_an_invalid_state(peer):
    assert peer.ask(p.Next(1, credit=1)) == p.InvalidState(1)
    peer.ask(p.Reset(1, 0))
    while isinstance(reply := peer.ask(p.Next(1, credit=1)), p.Values):
        pass
    assert reply == p.Stop(1)
    assert peer.ask(p.Next(1, credit=1)) == p.InvalidState(1)


def test_an_indexed_dataset_answers_with_its_length_a_value_or_out_of_range(peer):
    assert peer.ask(p.Length(p.CONTROL)) == p.Size(p.CONTROL, 2)
    assert isinstance(peer.ask(p.Item(1, 2, credit=1)), p.OutOfRange)
    assert peer.values(p.Item(2, 1, credit=1)) == ["c"]


def test_a_failure_is_an_error_reply(peer):
    reply = peer.ask(p.Item(1, "one", credit=1))
    assert type(reply) is p.Error
    assert isinstance(reply.failure.rebuild(), TypeError)


def test_a_worker_sends_no_more_than_its_credit_and_waiting_takes_a_timeout(peer):
    assert peer.values(p.Item(1, 1, credit=1)) == ["c"]
    assert peer.channel.receive(0.05) is None


def test_a_second_request_is_a_protocol_error():
    client = p.Client()
    client.request(p.Next(1, credit=1))
    with pytest.raises(p.ProtocolError, match="Reset was sent while Next"):
        client.request(p.Reset(1, 0))


def test_a_reply_with_no_request_is_a_protocol_error():
    with pytest.raises(p.ProtocolError, match="no request"):
        p.Client().reply(p.Done(1))


def test_a_reply_of_the_wrong_kind_is_a_protocol_error():
    client = p.Client()
    client.request(p.Length(p.CONTROL))
    with pytest.raises(p.ProtocolError, match="Stop is no reply to Length"):
        client.reply(p.Stop(p.CONTROL))


def test_a_request_for_a_stream_stays_open_until_it_is_paused():
    client = p.Client()
    client.request(p.Next(1, credit=2))
    client.reply(p.Values(1, ["a"], 0, 0))
    assert client.open
    client.reply(p.Values(1, ["b"], 0, 0, pause=True))
    assert not client.open
