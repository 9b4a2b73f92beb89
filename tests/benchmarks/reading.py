"""Reading and predicting beside pandas and scikit-learn: python -m tests.benchmarks.reading DATA_FOLDER [MB]

Each figure is the CPU time and peak memory of a fresh process. Reading leaves the imports out, and
predicting counts them, as a user of the command would.
"""

import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fleetfit.common.model_file import model_json
from fleetfit.common.options import JobOptions
from fleetfit.common.packing import pack, unpack
from fleetfit.common.survey import Snapshot
from fleetfit.common.tables import Table, read_table
from fleetfit.coordinator.agreement import agree

MEASURED = """
import re, sys, time
from pathlib import Path
{imports}
start = time.process_time()
{work}
peak = re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]
print(time.process_time() - start, int(peak) / 1024, file=sys.stderr)
"""
PEER_PREDICT = """
import pickle, pandas as pd
model, rows = pickle.loads(Path({model!r}).read_bytes()), pd.read_csv({file!r})
rows = rows[model.feature_names_in_]
result = pd.DataFrame({{"prediction": model.predict(rows)}})
if {probabilities}:
    result[[f"p_{{label}}" for label in model.classes_]] = model.predict_proba(rows)
result.to_csv(sys.stdout, index=False)
"""


def measure(imports, work):
    program = MEASURED.format(imports=imports, work=work)
    done = subprocess.run(
        [sys.executable, "-c", program], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
    )
    return [float(figure) for figure in done.stderr.split()[-2:]]


def frames(data):
    random = np.random.default_rng(0)
    rows = 100_000
    floats = pd.DataFrame(random.normal(100, 30, (rows, 12))).add_prefix("sensor_")
    log = floats.round(2).assign(
        time=pd.date_range("2025-01-01", periods=rows, freq="s"),
        mode=random.choice(["idle", "normal", "boost"], rows),
    )
    digits = np.load(data / "mnist" / "mnist.npz")
    pixels = pd.DataFrame(digits["x_train"][:5000].reshape(5000, -1)).add_prefix("pixel")
    return {
        "sensor log": log,
        "log, 5% gaps": log.mask(random.random(log.shape) < 0.05),
        "log with identifiers": log.assign(
            event=[f"ev-{number:012x}" for number in random.integers(2**47, size=rows)]
        ),
        "17-digit floats": floats,
        "Covtype": pd.read_csv(data / "covtype" / "covertype_100k.csv"),
        "MNIST": pixels.assign(digit=digits["y_train"][:5000]),
    }


def write_repeated(path, frame, megabytes):
    header, _, body = frame.to_csv(index=False).encode().partition(b"\n")
    with path.open("wb") as file:
        file.write(header + b"\n")
        for _ in range(max(1, round(megabytes * 1e6 / len(body)))):
            file.write(body)


def reading(samples, megabytes):
    print("| File | MB | pandas s | fleetfit s | Ratio | pandas MiB | fleetfit MiB | Restart s |")
    print("|---" * 8 + "|")
    for name, frame in samples.items():
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "log.csv")
            write_repeated(file, frame, megabytes)
            peer = measure("import pandas", f"pandas.read_csv({str(file)!r})")
            work = f"read_table([Path({str(file)!r})], Path({folder!r}, 'cache'))"
            ours, again = (measure("from fleetfit.common.tables import read_table", work) for _ in range(2))
            print(
                f"| {name} | {file.stat().st_size / 1e6:.0f} | {peer[0]:.2f} | {ours[0]:.2f} "
                f"| {ours[0] / peer[0]:.2f} | {peer[1]:.0f} | {ours[1]:.0f} | {again[0]:.3f} |"
            )


def agreed(table, target):
    options = JobOptions(target=target, task="classify", holdout=0)
    snapshot = Snapshot(table, options, 0)
    return snapshot, agree({"device": snapshot.survey}, options)


def predicting(data, folder):
    print("\n| A million rows | pandas + scikit-learn s | fleetfit s | Ratio | Their MiB | fleetfit MiB |")
    print("|---" * 6 + "|")
    sources = {"Occupancy": "occupancy/datatraining.txt", "Cover_Type": "covtype/covertype_100k.csv"}
    for target, source in sources.items():
        frame = pd.read_csv(data / source)
        _, agreement = agreed(read_table([data / source]), target)
        ours, theirs, file = (str(folder / name) for name in ("model.json", "model.pickle", "rows.csv"))
        weights = np.random.default_rng(0).normal(size=agreement.shape.parameters)
        Path(ours).write_bytes(model_json("job", agreement.schema, agreement.shape, weights))
        some = frame.sample(3000, random_state=0)
        peer = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        Path(theirs).write_bytes(pickle.dumps(peer.fit(some[list(agreement.schema.columns)], some[target])))
        frame.drop(columns=target).sample(1_000_000, replace=True, random_state=0).to_csv(file, index=False)
        for flags in ([], ["--probabilities"]):
            other = measure("", PEER_PREDICT.format(model=theirs, file=file, probabilities=bool(flags)))
            call = f"predict({[ours, file, *flags]!r}, standalone_mode=False)"
            own = measure("", f"from fleetfit.cli.predict import predict\n{call}")
            print(
                f"| {' '.join([target, *flags])} | {other[0]:.2f} | {own[0]:.2f} | {own[0] / other[0]:.2f} "
                f"| {other[1]:.0f} | {own[1]:.0f} |"
            )


def best_seconds(work, *arguments):
    times = []
    for _ in range(5):
        start = time.process_time()
        work(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def packing(samples):
    matrix = np.ones((200_000, 100), np.float32)
    flops = 2 * matrix.size / best_seconds(np.dot, matrix, matrix[0])
    print("\n| Rows | Packed bytes a value | Pack, FLOPs a value | Unpack | Encode |")
    print("|---" * 5 + "|")
    for name, target in (("sensor log", "mode"), ("Covtype", "Cover_Type"), ("MNIST", "digit")):
        snapshot, agreement = agreed(Table.from_columns(samples[name]), target)
        raw = next(snapshot.training(agreement.schema))
        packed, size = pack(raw), raw.values.size
        works = ((pack, raw), (unpack, packed, agreement.schema), (agreement.schema.encode, raw))
        costs = " | ".join(f"{best_seconds(*work) * flops / size:.0f}" for work in works)
        print(f"| {name} | {len(packed) / size:.2f} | {costs} |")


def main():
    data = Path(sys.argv[1])
    samples = frames(data)
    reading(samples, float(sys.argv[2]) if len(sys.argv) > 2 else 500)
    with tempfile.TemporaryDirectory() as folder:
        predicting(data, Path(folder))
    packing(samples)


if __name__ == "__main__":
    main()
