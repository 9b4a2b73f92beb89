import random

import pytest
from msgspec.structs import replace

from fleetfit.common.events import Node
from fleetfit.common.transfer import CHUNK_BYTES, Courier
from fleetfit.simulation.network import Host, Queue
from tests.simulation.faults import FaultyNetwork


class Peer(Node):
    def __init__(self, name):
        super().__init__(name)
        self.rates, self.messages = [], []
        self.courier = Courier(self, lambda peer: peer, lambda _peer, _outward, rate: self.rates.append(rate))

    def on_connect(self):
        self.subscribe(self.client_id)

    def on_message(self, message):
        if whole := self.courier.receive("a" if self.client_id == "b" else "b", message):
            self.messages.append(whole)


def transfer(messages, rate=1e6, tamper=None):
    network, sender, receiver = FaultyNetwork(1e9), Peer("a"), Peer("b")
    network.tamper = tamper or network.tamper
    network.attach(Host(sender))
    network.attach(Host(receiver, remote=True, uplink=Queue(rate), downlink=Queue(rate), latency=0.02))
    for message in messages:
        network.call(sender, lambda message=message: sender.courier.send("b", message))
    assert network.run(lambda: not sender.courier.is_sending("b"), 3600)
    return network, sender, receiver


@pytest.mark.parametrize("rate", [32_000, 2_500_000])
def test_a_transfer_fills_its_link_and_measures_it(rate):
    message = b"\x10" + random.Random(0).randbytes(30 * rate // 4)
    network, sender, receiver = transfer([message], rate)
    assert receiver.messages == [message]
    assert max(len(packet.payload) for packet in network.published) < 2**16
    assert sender.courier.bytes == receiver.courier.bytes < 1.01 * len(message)
    assert sender.rates + receiver.rates == pytest.approx([rate, rate], rel=0.05)


@pytest.mark.parametrize("seed", range(20))
def test_messages_arrive_whole_through_loss_repeats_disorder_and_damage(seed):
    chance = random.Random(seed)
    messages = [b"\x10" + chance.randbytes(chance.randint(CHUNK_BYTES, 9 * CHUNK_BYTES)) for _ in range(3)]

    def tamper(packet):
        damaged = replace(packet, payload=packet.payload[:-1] + b"?") if len(packet.payload) > 99 else packet
        fates = [[(0, packet)], [], [(0, packet), (0.05, packet)], [(0.05, packet)], [(0, damaged)]]
        return chance.choices(fates, [20, 2, 2, 2, 0.5])[0]

    _, _, receiver = transfer(messages, tamper=tamper)
    assert list(dict.fromkeys(receiver.messages)) == messages
