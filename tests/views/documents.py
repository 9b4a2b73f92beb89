"""Public documents with ordinary values, and a picture made of them."""

import msgspec

from fleetfit.common import public
from fleetfit.common.options import JobOptions
from fleetfit.common.topics import Topics
from fleetfit.views.picture import Picture

TOPICS = Topics()
ONLINE = {TOPICS.coordinator_state(): public.CoordinatorState(state="online", version="1.2", boot="b")}


def device(name, state="ready", **fields):
    resources = public.Resources(
        gflops=0.71, uplink_mbit=940, downlink_mbit=1200, latency_ms=0.25, cpu_percent=12, memory_mb=412
    )
    fields = {"version": "0.1.0", "protocol": 1, "boot": "b", "rows": 1_250_000} | fields
    return {
        TOPICS.device(name, "state"): public.DeviceState(state=state, **fields),
        TOPICS.device(name, "resources"): resources,
    }


def state(phase="training", **fields):
    return public.JobState(job="j1", phase=phase, options=JobOptions(target="fault"), **fields)


def progress(waiting_for=(), seconds=0.0):
    return public.Progress(
        job="j1", phase="training", round=7, objective=0.25, gradient_norm=1e-3, elapsed=12.0,
        bytes=public.Traffic(), waiting_for=list(waiting_for), waiting_count=len(waiting_for),
        waiting_seconds=seconds,
    )  # fmt: skip


def prediction(seconds):
    return public.Prediction(
        rounds=10, round_seconds=1, move_seconds=0, seconds=seconds, bytes=public.Traffic(), cost=1
    )


def plan(**fields):
    usual = {
        "minimize": "time", "collection_points": ["pi-1"], "centre": None, "rows": {"pi-1": 5, "pi-2": 7},
        "batches": {"pi-1": 12}, "moves": [public.Move(sender="pi-2", receiver="pi-1", rows=7)],
        "predicted": prediction(10), "in_place": prediction(20), "bottleneck": "the gateway's link",
    }  # fmt: skip
    return public.JobPlan(**usual | fields)


def result(**fields):
    usual = {
        "job": "j1", "converged": True, "stopped_by": "tolerance", "rounds": 9, "seconds": 11.0,
        "objective": 0.2, "gradient_norm": 1e-6, "rows_trained": 12, "rows_moved": 7, "moves": plan().moves,
        "collection_points": ["pi-1"], "devices": ["pi-1", "pi-2"], "missing_devices": [],
        "bytes": public.Traffic(), "cost": 1.0, "metrics": {"rows": 0}, "device_metrics": {},
        "features": ["x"], "left_out": {}, "notes": [],
    }  # fmt: skip
    return public.Result(**usual | fields)


def round_of(number, **times):
    """`times` gives each device's computing and transfer."""
    seconds = max(map(sum, times.values()))
    devices = {
        name: public.DeviceTime(rows=5, computing=own, transfer=link, waiting=seconds - own - link)
        for name, (own, link) in times.items()
    }
    return public.Round(
        job="j1", round=number, objective=1 / number, gradient_norm=1 / number, seconds=seconds,
        elapsed=number * seconds, bytes=100, centre=None, devices=devices,
    )  # fmt: skip


def running(waiting_for=(), seconds=0.0):
    documents = {"state": state(), "plan": plan(), "progress": progress(waiting_for, seconds)}
    return {TOPICS.job("j1", leaf): document for leaf, document in documents.items()}


def picture_of(*parts):
    picture = Picture(TOPICS)
    for part in parts:
        for topic, document in part.items():
            picture.take(topic, msgspec.json.encode(document))
    return picture
