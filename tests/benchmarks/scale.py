"""Large fleets, lost devices and long service, on Mosquitto: `python -m tests.benchmarks.scale DATA`."""

import signal
import statistics
import sys
import time

import psutil

from fleetfit.common.public import Round
from tests.benchmarks.bare_paho import broadcast_seconds
from tests.benchmarks.datasets import TARGET, large_covtype
from tests.fleet.crowd import IN_PROJECT, PROCESSES, allow_many_sockets, start_crowd
from tests.fleet.harness import new_fleet
from tests.fleet.tap import Tap
from tests.fleet.test_scale import memory_growth
from tests.fleet.test_training import start_agents
from tests.pooled import readings


def bare_seconds(fleet, qos, count, size):
    names = [f"bare-{first}" for first in range(PROCESSES)]
    for first, name in enumerate(names):
        fleet.start(
            name, [*IN_PROJECT, "tests.benchmarks.bare_paho", fleet.port, qos, first, count, PROCESSES]
        )
    seconds = broadcast_seconds(fleet.port, qos, count, size)
    for name in names:
        fleet.kill(name)
    return seconds


def gathers(data):
    print("agents  planned job  in place   round  gather  paho: QoS 1 (ratio)  QoS 0 (ratio)  coordinator")
    for count in (400, 1000):
        with new_fleet() as fleet:
            start_crowd(fleet, large_covtype(data).table(), count)
            coordinator = psutil.Process(fleet.processes["coordinator"].pid)
            rounds, cpu = [], []

            def watch(update, rounds=rounds, cpu=cpu, coordinator=coordinator):
                if isinstance(update, Round):
                    rounds.append(update)
                    cpu.append(sum(coordinator.cpu_times()[:2]))

            with fleet.client() as client:
                planned = client.train(target=TARGET, l2=0.01).result
                job = client.submit(target=TARGET, collection_points=count, minimize="traffic")
                in_place = client.follow(job, watch).result
            whole = statistics.median(record.seconds for record in rounds)
            gather = statistics.median(
                max(d.computing + d.transfer for d in r.devices.values()) for r in rounds
            )
            size = int(statistics.median(record.bytes for record in rounds)) // (2 * count)
            bare = [bare_seconds(fleet, qos, count, size) for qos in (1, 0)]
            per_device = (cpu[-1] - cpu[0]) / (len(cpu) - 1) / count
            print(
                f"{count:6}  {planned.seconds:9.1f} s  {in_place.seconds:6.1f} s  "
                f"{whole * 1000:3.0f} ms  {gather * 1000:3.0f} ms  "
                + "  ".join(f"{seconds * 1000:10.0f} ms ({gather / seconds:.2f})" for seconds in bare)
                + f"  {per_device * 1e6:.0f} µs a device and round, "
                + f"{coordinator.memory_info().rss / 2**20:.0f} MiB"
            )


def job_seconds(how):
    with new_fleet() as fleet, Tap(fleet.port, delay=0.01) as tap:
        start_agents(fleet, {f"pi-{i}": readings(2000, i) for i in range(3)}, url=tap.url)
        fleet.await_ready(3)
        pending = [how] if how else []

        def strike(update):
            if isinstance(update, Round) and pending:
                fleet.processes["pi-1"].send_signal(pending.pop())

        with fleet.client() as client:
            start = time.perf_counter()
            result = client.follow(client.submit(target="alarm"), strike).result
        return time.perf_counter() - start, result.exit_status


def losses():
    undisturbed, _ = job_seconds(None)
    for name, how in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
        seconds, status = job_seconds(how)
        print(f"a {name} agent delays a job by {seconds - undisturbed:.1f} s; exit status {status}")


def memory():
    with new_fleet() as fleet:
        jobs, rounds, growth = memory_growth(fleet)
    print(f"resident memory after {jobs} jobs and {rounds} rounds, over that after 6 jobs:")
    print(", ".join(f"{name} {ratio:.3f}" for name, ratio in growth.items()))


if __name__ == "__main__":
    allow_many_sockets()
    gathers(sys.argv[1])
    losses()
    memory()
