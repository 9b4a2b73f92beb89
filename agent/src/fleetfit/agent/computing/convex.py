"""A collection point's side of the two solvers for linear models."""

import math

import numpy as np

from fleetfit.agent.computing.curvature import GramSums, main_directions
from fleetfit.agent.computing.kernels import loss_and_gradient
from fleetfit.agent.computing.svrg import SvrgCentre
from fleetfit.agent.computing.workspace import Workspace
from fleetfit.common import curvature_coding as coding
from fleetfit.common.arrays import from_float32, to_float32
from fleetfit.common.convex_work import (
    CentreStep,
    ConvexResult,
    ConvexTask,
    Gradient,
    GradientAndDirections,
    GradientAndHessian,
    Minimise,
    Minimised,
    Stepped,
    Sums,
    stiffness,
)
from fleetfit.common.errors import BadMessageError
from fleetfit.common.optimiser.preconditioners import Spread
from fleetfit.common.optimiser.progress import Point
from fleetfit.common.optimiser.search import Search
from fleetfit.common.quantise import WIDTHS, Mirror

_OVERFLOW = 1e30
_WILDEST_STEP = 1e4


class ConvexWorker:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._shape = workspace.shape
        self._stiffness = stiffness(workspace.penalty)
        self._weights = Mirror(self._shape.parameters)
        self._gradient = Mirror(self._shape.parameters)
        self._centre: SvrgCentre | None = None
        self._search: Search | None = None
        self._samples = 0

    def run(self, task: ConvexTask) -> tuple[ConvexResult, float]:
        """The result, and the FLOPs that it took."""
        if self._shape.hidden or not len(self._workspace.batch):
            raise BadMessageError("this task needs a linear model and a batch of rows")
        match task:
            case Gradient():
                return Sums(*self._sums(task)), self._pass_flops
            case GradientAndHessian():
                return self._with_hessian(task)
            case GradientAndDirections():
                return self._with_directions(task)
            case Minimise():
                return self._minimise(task)
            case CentreStep():
                return self._centre_step(task)

    @property
    def _pass_flops(self) -> float:
        return float(len(self._workspace.batch) * self._shape.gradient_flops)

    def _sums(self, task: Gradient, grams: GramSums | None = None) -> tuple[float, bytes]:
        _check_bits(task.bits)
        if task.step:
            self._weights.receive(task.step)
        weights = self._weights.held / self._stiffness
        loss, gradient = loss_and_gradient(self._shape, weights, self._workspace.batch, task.precise, grams)
        if not loss + np.abs(gradient).max() < _OVERFLOW:
            loss, gradient = math.inf, self._gradient.held
        return loss, self._gradient.send(gradient, task.bits)

    def _with_hessian(self, task: GradientAndHessian) -> tuple[Sums, float]:
        _check_bits(task.bits)
        if len(self._workspace.batch) < coding.fewest_hessian_rows(self._shape.features):
            raise BadMessageError("the Hessian of so few rows would give them away")
        sums = self._gram_sums(task.share)
        loss, gradient = self._sums(task.gradient, sums)
        flops = self._pass_flops + sums.flops + sums.grams.size * sums.grams.shape[1] / 3
        return Sums(loss, gradient, coding.encode_hessian(sums.grams, task.bits)), flops

    def _with_directions(self, task: GradientAndDirections) -> tuple[Sums, float]:
        batch = self._workspace.batch
        if task.count > coding.most_directions(len(batch), self._shape.features):
            raise BadMessageError("so many directions of so few rows would give them away")
        loss, gradient = self._sums(task.gradient)
        directions, rest, flops = main_directions(batch, task.count, self._workspace.seed)
        coded = coding.encode_directions(directions, rest, task.gradient.bits)
        return Sums(loss, gradient, coded), self._pass_flops + flops

    def _gram_sums(self, share: float) -> GramSums:
        if not coding.hessian_fits(self._shape):
            raise BadMessageError("this model's Hessian is too large")
        self._samples += 1
        seed = self._workspace.seed + (self._samples << 32)
        return GramSums(self._shape, len(self._workspace.batch), share, seed)

    def _minimise(self, task: Minimise) -> tuple[Minimised, float]:
        shape, batch, penalty = self._shape, self._workspace.batch, self._workspace.penalty
        rows, flops = len(batch), 0.0
        if self._search is None:
            start = from_float32(task.start, shape.parameters) if task.start else None
            self._search = Search(shape, penalty, start, task.tolerance)
            if task.directions:
                directions, rest, flops = main_directions(batch, task.directions, self._workspace.seed)
                self._search.spread = Spread(shape, penalty, directions, rest)
        search = self._search
        first_point, first_flops = search.points, search.flops
        while not search.stopped_by:
            sums = None
            if search.wants_hessian(task.hessian_cost):
                sums = self._gram_sums(coding.hessian_share(shape, rows))
            loss, gradient = loss_and_gradient(shape, search.trial, batch, search.precise, sums)
            if not loss + np.abs(gradient).max() < _OVERFLOW:
                loss, gradient = math.inf, np.zeros_like(gradient)
            point = Point.penalised(search.trial, loss / rows, gradient / rows, penalty)
            search.observe(point, sums.grams / rows if sums else None)
            flops += self._pass_flops + (sums.flops if sums else 0)
            if flops + search.flops - first_flops >= task.flops:
                break
        best = search.best
        result = Minimised(
            to_float32(best.weights),
            best.objective,
            best.gradient_norm,
            search.points - first_point,
            converged=search.stopped_by == "tolerance",
            stalled=search.stopped_by == "stalled",
        )
        return result, flops + search.flops - first_flops

    def _centre_step(self, task: CentreStep) -> tuple[Stepped, float]:
        gradient = from_float32(task.gradient, self._shape.parameters)
        self._centre = self._centre or SvrgCentre(self._workspace)
        anchor = self._weights.held / self._stiffness
        if task.back:
            anchor += from_float32(task.back, self._shape.parameters)
        step = self._centre.step(anchor, gradient, task.boldness, task.seed)
        return Stepped(to_float32(step) if np.abs(step).max() < _WILDEST_STEP else b""), self._centre.flops


def _check_bits(bits: int) -> None:
    if bits not in WIDTHS:
        raise BadMessageError(f"values cannot be coded in {bits} bits")
