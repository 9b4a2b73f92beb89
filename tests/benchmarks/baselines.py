"""Other ways to the pooled optimum, for logistic regression, and the bytes that each would send.

They compute in float64 and are charged for float32, so rounding costs them nothing. They share no code
with fleetfit's solvers.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax, softmax

TOLERANCE = 1e-5
VALUE_BYTES = 4


@dataclass(frozen=True)
class Run:
    rounds: int
    bytes: float
    setting: str = ""


class Problem:
    """Mean log loss + l2 · ‖w‖² on standardised columns. `parts` holds each device's row numbers."""

    def __init__(self, features, labels, parts, l2, packet_bytes):
        deviations = features.std(axis=0)
        scaled = (features - features.mean(axis=0)) / np.where(deviations > 0, deviations, 1)
        self.features = np.column_stack([scaled, np.ones(len(labels))])
        classes = labels.max() + 1
        self.outputs = 1 if classes == 2 else classes
        self.truth = np.eye(classes)[labels][:, -self.outputs :]
        self.parts, self.packet_bytes = parts, packet_bytes
        self.penalty = np.append(np.full(features.shape[1], l2), 0)[:, None]
        self.size = self.features.shape[1] * self.outputs

    def chances(self, scores):
        return expit(scores) if self.outputs == 1 else softmax(scores, axis=1)

    def evaluate(self, flat):
        weights = flat.reshape(-1, self.outputs)
        scores = self.features @ weights
        if self.outputs == 1:
            losses = -log_expit((2 * self.truth - 1) * scores)
        else:
            losses = -log_softmax(scores, axis=1) * self.truth
        gradient = self.features.T @ (self.chances(scores) - self.truth) / len(scores)
        objective = losses.sum() / len(scores) + (self.penalty * weights**2).sum()
        return objective, (gradient + 2 * self.penalty * weights).ravel()

    def hessian(self, flat):
        chances = self.chances(self.features @ flat.reshape(-1, self.outputs))
        width = self.features.shape[1]
        blocks = np.empty((width, self.outputs, width, self.outputs))
        for first, second in np.ndindex(self.outputs, self.outputs):
            bends = chances[:, first] * ((first == second) - chances[:, second])
            blocks[:, first, :, second] = (self.features.T * bends) @ self.features / len(bends)
        return blocks.reshape(self.size, -1) + np.diag(np.repeat(2 * self.penalty, self.outputs))

    def exchange_bytes(self, extra_values=0):
        """A vector to one device, and a vector back."""
        return 2 * self.packet_bytes + VALUE_BYTES * (2 * self.size + extra_values)


def lbfgs(problem):
    """scipy's, with a memory of 10. Each evaluation is a round."""
    norms = []

    def evaluate(weights):
        objective, gradient = problem.evaluate(weights)
        norms.append(np.linalg.norm(gradient))
        return objective, gradient if norms[-1] > TOLERANCE else 0 * gradient

    options = {"maxcor": 10, "ftol": 0, "gtol": 1e-30}
    minimize(evaluate, np.zeros(problem.size), jac=True, method="L-BFGS-B", options=options)
    rounds = next(count for count, norm in enumerate(norms, 1) if norm <= TOLERANCE)
    return Run(rounds, rounds * len(problem.parts) * problem.exchange_bytes(1))


def newton(problem):
    """Half a Hessian from each device for each step. Halving a step, and the last check, cost a gradient."""
    weights = np.zeros(problem.size)
    objective, gradient = problem.evaluate(weights)
    rounds, hessians = 1, 0
    while np.linalg.norm(gradient) > TOLERANCE:
        step = -np.linalg.solve(problem.hessian(weights) + 1e-10 * np.eye(problem.size), gradient)
        hessians += 1
        while (trial := problem.evaluate(weights + step))[0] > objective:
            step, rounds = step / 2, rounds + 1
        weights, (objective, gradient), rounds = weights + step, trial, rounds + 1
    hessian_bytes = VALUE_BYTES * problem.size * (problem.size + 1) / 2
    return Run(rounds, len(problem.parts) * (rounds * problem.exchange_bytes(1) + hessians * hessian_bytes))


def best_dsvrg(problem, most_bytes):
    """The least traffic over step sizes and counts of collection points, or None if all exceed `most_bytes`.

    A single collection point is charged for the rows alone, as if it then converged in silence.
    """
    best, devices = None, len(problem.parts)
    largest_first = sorted(problem.parts, key=len, reverse=True)
    for points in [1, *sorted({math.ceil(devices / 1.5**level) for level in range(12)} - {1}, reverse=True)]:
        moved = sum(len(part) for part in largest_first[points:])
        # Like every message, rows count on their way to the broker and on their way from it.
        row_bytes = 2 * moved * VALUE_BYTES * problem.features.shape[1]
        if points == 1 and row_bytes < most_bytes:
            best, most_bytes = Run(0, row_bytes, "1 point"), row_bytes
        batches = [np.concatenate(largest_first[start::points]) for start in range(points)]
        round_bytes = (points + 1) * problem.exchange_bytes()
        for rate in 2.0 ** -np.arange(11) if points > 1 else ():
            rounds = _dsvrg_rounds(problem, batches, rate, int((most_bytes - row_bytes) / round_bytes))
            if rounds:
                most_bytes = row_bytes + rounds * round_bytes - problem.exchange_bytes()
                best = Run(rounds, most_bytes, f"{points} points, step 1/{1 / rate:.0f}")
    return best


def _dsvrg_rounds(problem, batches, rate, most_rounds):
    """Eq. 5 and 6: one pass over the centre's rows, singly or, past 500 rows, a few at a time."""
    random = np.random.default_rng(0)
    anchor, objectives, norms = np.zeros((problem.features.shape[1], problem.outputs)), [], []
    shrink = 1 - 2 * rate * problem.penalty
    for rounds in range(1, most_rounds + 1):
        objective, gradient = problem.evaluate(anchor.ravel())
        objectives.append(objective)
        norms.append(min([np.linalg.norm(gradient), *norms[-1:]]))
        if norms[-1] <= TOLERANCE:
            return rounds
        # The pace tends to slacken, so a run that would be late at twice its recent pace is given up.
        pace = math.log(norms[rounds // 3] / norms[-1]) / (rounds - rounds // 3)
        late = rounds >= 9 and 2 * pace * (most_rounds - rounds) < math.log(norms[-1] / TOLERANCE)
        if late or not objective <= 2 * objectives[0]:
            return None
        rows = problem.features[random.permutation(batches[rounds % len(batches)])]
        minibatch = math.ceil(len(rows) / 500)
        scores, drift = rows @ anchor, rate * gradient.reshape(anchor.shape)
        chances = problem.chances(scores)
        offset, total = np.zeros_like(anchor), np.zeros_like(anchor)
        starts = range(0, len(rows), minibatch)
        for start in starts:
            part = slice(start, start + minibatch)
            change = problem.chances(scores[part] + rows[part] @ offset) - chances[part]
            offset = shrink * offset - rows[part].T @ (change * (rate / minibatch)) - drift
            total += offset
        anchor = anchor + total / len(starts)
    return None
