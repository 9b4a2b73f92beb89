import numpy as np

from fleetfit.common.options import JobOptions
from fleetfit.common.survey import Snapshot
from fleetfit.common.tables import cells, read_table
from fleetfit.coordinator.agreement import agree


def table_of(folder, content, name="log.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table([path])


def values(table, name):
    """A column as numbers, labels, None for a gap and "<time>"."""
    labels = table.columns[table.find(name)].labels | {cells.MISSING: None, cells.TIMESTAMP: "<time>"}
    column = table.column(name)
    return [
        labels.get(code, "<text>") if np.isnan(value) else value
        for value, code in zip(column.tolist(), cells.codes(column).tolist(), strict=True)
    ]


def fleet(tables, target="y", holdout=0, **options):
    """The snapshots and the agreement of devices d0, d1 and so on."""
    options = JobOptions(target=target, holdout=holdout, **options)
    snapshots = {f"d{at}": Snapshot(table, options, at) for at, table in enumerate(tables)}
    return snapshots, agree({name: snapshot.survey for name, snapshot in snapshots.items()}, options)


def encoded(snapshots, agreement):
    """The pooled training features and targets."""
    schema = agreement.schema
    usable = [snapshot for name, snapshot in snapshots.items() if name not in agreement.unusable]
    blocks = [schema.encode(raw) for snapshot in usable for raw in snapshot.training(schema)]
    return np.vstack([rows.features for rows in blocks]), np.concatenate([rows.targets for rows in blocks])
