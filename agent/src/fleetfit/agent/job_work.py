"""A device's part in one job. Every method gives its result and the FLOPs that it took."""

import zlib

from fleetfit.agent.computing.convex import ConvexWorker
from fleetfit.agent.computing.evaluation import evaluate
from fleetfit.agent.computing.local import LocalWorker
from fleetfit.agent.computing.workspace import Workspace
from fleetfit.agent.job_rows import JobRows
from fleetfit.agent.machine import Machine
from fleetfit.common.arrays import from_float32
from fleetfit.common.control import (
    FEWEST_PRIVATE_ROWS,
    Agreed,
    Arrange,
    Describe,
    Description,
    Done,
    ReplyBody,
    Segment,
)
from fleetfit.common.convex_work import ConvexTask, Evaluate
from fleetfit.common.errors import BadMessageError
from fleetfit.common.local_work import LocalTask
from fleetfit.common.model_file import model_json
from fleetfit.common.packing import ENCODE_FLOPS_PER_VALUE, UNPACK_FLOPS_PER_VALUE
from fleetfit.common.survey import Snapshot


class JobWork:
    def __init__(self, name: str, shares_rows: bool, machine: Machine, request: Describe) -> None:
        self.job = request.job
        self.rows = JobRows(name, None, None)
        self.agreed: Agreed | None = None
        self.table_rows: int | None = None
        self.problems: tuple[str, ...] = ()
        self._name = name
        self._shares_rows = shares_rows
        self._machine = machine
        self._seed = zlib.crc32(name.encode(), request.options.seed)
        self._too_few_rows = False
        self._workspace: Workspace | None = None
        self._segments: tuple[Segment, ...] = ()
        self._workers: tuple[ConvexWorker, LocalWorker] | None = None

    @property
    def gradient_flops(self) -> int:
        return len(self._workspace.batch) * self._workspace.shape.gradient_flops if self._workspace else 0

    def describe(self, request: Describe) -> tuple[ReplyBody, float]:
        if self.table_rows is None:
            table = self._machine.read()
            snapshot = (
                None if table is None else Snapshot(table, request.options, self._seed, request.row_limit)
            )
            survey = snapshot and snapshot.survey
            if survey and not self._shares_rows and 0 < survey.training_rows < FEWEST_PRIVATE_ROWS:
                self._too_few_rows, snapshot = True, None
            self.rows = JobRows(self._name, snapshot, self._machine.scratch)
            self.table_rows, self.problems = (0, ()) if table is None else (table.rows, tuple(table.problems))
        survey = self.rows.snapshot.survey if self.rows.snapshot else None
        return Description(survey, self.rows.held, self._too_few_rows), 0.0

    def arrange(self, request: Arrange) -> tuple[ReplyBody, float]:
        encoded_rows = unpacked_rows = 0
        if request.agreed is not None and request.agreed != self.agreed:
            self.agreed, self._segments, self._workers, self._workspace = request.agreed, (), None, None
            schema, shape = self.agreed.schema, self.agreed.shape
            penalty = schema.penalty(shape, self.agreed.l2)
            empty, holdout = self.rows.batch(schema, ()), self.rows.holdout(schema)
            self._workspace = Workspace(shape, penalty, self._seed, empty, holdout)
            encoded_rows += len(holdout)
        agreed, workspace = self._arranged()
        if request.batch is not None and request.batch != self._segments:
            workspace.batch, self._segments = self.rows.batch(agreed.schema, request.batch), request.batch
            encoded_rows += len(workspace.batch)
            unpacked_rows = sum(part.stop - part.start for part in request.batch if part.owner != self._name)
        if request.fresh_workers:
            self._workers = None
        flops_per_column = encoded_rows * ENCODE_FLOPS_PER_VALUE + unpacked_rows * UNPACK_FLOPS_PER_VALUE
        return Done(), flops_per_column * agreed.shape.features

    def solve(self, task: ConvexTask | LocalTask) -> tuple[ReplyBody, float]:
        if self._workers is None:
            _, workspace = self._arranged()
            self._workers = ConvexWorker(workspace), LocalWorker(workspace)
        convex, local = self._workers
        return convex.run(task) if isinstance(task, ConvexTask) else local.run(task)

    def evaluate(self, request: Evaluate) -> tuple[ReplyBody, float]:
        agreed, workspace = self._arranged()
        return evaluate(workspace, from_float32(request.weights, agreed.shape.parameters))

    def model(self, job: str, request: Evaluate) -> bytes:
        """The file that the coordinator hands back, made from what the device already has."""
        agreed, _ = self._arranged()
        return model_json(
            job, agreed.schema, agreed.shape, from_float32(request.weights, agreed.shape.parameters)
        )

    def _arranged(self) -> tuple[Agreed, Workspace]:
        if self.agreed is None or self._workspace is None:
            raise BadMessageError("the columns have not been agreed")
        return self.agreed, self._workspace
