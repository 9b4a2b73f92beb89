"""A broadcast and its replies with paho alone: the floor under a gather.

As a program: `python -m tests.benchmarks.bare_paho PORT QOS FIRST COUNT STEP` runs the repliers.
"""

import selectors
import socket
import statistics
import sys
import time
from collections import Counter

import paho.mqtt.client as mqtt


def connect(port, pattern, qos, on_message):
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_message = on_message
    client.connect("127.0.0.1", port, keepalive=600)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.subscribe(pattern, qos)
    return client


def drive(clients, until):
    with selectors.DefaultSelector() as selector:
        for client in clients:
            selector.register(client.socket(), selectors.EVENT_READ, client)
        while not until():
            for key, _ in selector.select(0.5):
                key.data.loop_read()
                key.data.loop_write()


def broadcast_seconds(port, qos, count, size, repeats=30):
    replies = Counter()
    hub = connect(port, "bare/reply/+", qos, lambda _client, _data, reply: replies.update(reply.payload[:1]))
    seconds = []
    for serial in range(100 + repeats):
        payload, start = bytes([serial]) * size, time.perf_counter()
        hub.publish("bare/task", payload, qos)
        drive([hub], lambda n=serial, until=start + 1: replies[n] >= count or time.perf_counter() > until)
        if replies[serial] == count:  # not while the repliers are still connecting
            seconds.append(time.perf_counter() - start)
        if len(seconds) == repeats:
            break
    hub.disconnect()
    return statistics.median(seconds)


def reply(port, qos, first, count, step):
    def replier(number):
        topic = f"bare/reply/{number}"
        return connect(
            port, "bare/task", qos, lambda client, _, message: client.publish(topic, message.payload, qos)
        )

    drive([replier(number) for number in range(first, count, step)], lambda: False)


if __name__ == "__main__":
    reply(*map(int, sys.argv[1:]))
