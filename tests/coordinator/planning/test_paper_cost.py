import itertools
import math

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from fleetfit.common.options import JobOptions
from fleetfit.coordinator.planning.paper_cost import PaperModel, run_cost
from tests.coordinator.planning import paper_tables as tables


def test_reproduces_all_45_cells_of_tables_v_to_vii():
    ours = {
        (name, alpha): tuple(
            round(tables.fitted_model(*size, alpha=alpha, tolerance=tolerance).best_gamma())
            for tolerance in tables.TOLERANCES
        )
        for name, size in tables.DATA_SETS.items()
        for alpha in tables.ALPHAS
    }
    assert sum(map(len, ours.values())) == 45
    assert ours == tables.TABLES_V_TO_VII


def test_reproduces_119_of_the_120_cells_of_tables_xi_to_xiii():
    cells = [
        ((400, rows, alpha, 1e-4), gamma)
        for rows, gammas in tables.TABLE_XI.items()
        for alpha, gamma in zip(tables.ALPHAS, gammas, strict=True)
    ]
    cells += [
        ((devices, 112, alpha, 1e-4), gamma)
        for devices, gammas in tables.TABLE_XII.items()
        for alpha, gamma in zip(tables.ALPHAS, gammas, strict=True)
    ]
    cells += [
        ((400, rows, alpha, mu), gamma)
        for (rows, alpha), gammas in tables.TABLE_XIII.items()
        for mu, gamma in zip(tables.MUS, gammas, strict=True)
    ]

    def ours(devices, rows, alpha, mu):
        return round(
            tables.fitted_model(devices, rows, 54, alpha=alpha, mu=mu, feature_power=0.25).best_gamma()
        )

    assert len(cells) == 120
    assert [cell for cell, gamma in cells if ours(*cell) != gamma] == [(400, 125, 2, 1e-4)]


def equation_16(model, gamma):
    m, n = model.devices, model.rows
    rounds = (1 + model.kappa / (gamma * n)) * math.log2(1 / model.tolerance)
    return (
        2 * model.parameters * model.theta * (m / gamma - 1) * rounds
        + model.theta * (m - m / gamma) * n * model.features
        + model.mu * model.theta * gamma**model.alpha * model.gradient_flops * (n * m + n * gamma) * rounds
    )


@pytest.mark.parametrize("method", ["closed form", "quartic", "numerical"])
def test_no_numerical_minimiser_finds_a_lower_cost(method):
    random = np.random.default_rng(0)
    places = set()
    for _ in range(100):
        devices, rows, features = (int(10 ** random.uniform(0.4, 3.5)) for _ in range(3))
        model = PaperModel(
            devices=devices,
            rows=rows,
            features=features,
            parameters=features + 1,
            gradient_flops=random.uniform(2, 20) * features,
            kappa=10 ** random.uniform(0, 5),
            tolerance=10 ** random.uniform(-8, -1),
            alpha=1 if method == "quartic" else random.uniform(0, 3),
            mu=0 if method == "closed form" else 10 ** random.uniform(-9, 0),
            theta=random.uniform(0.1, 10),
            log_base=2,
        )
        edges = np.geomspace(1, devices, 6)
        lowest = min(
            minimize_scalar(lambda gamma, model=model: equation_16(model, gamma), bounds=bounds).fun
            for bounds in itertools.pairwise(edges)
        )
        gamma = model.best_gamma()
        assert model.method == method
        assert model.cost(gamma) == pytest.approx(equation_16(model, gamma))
        assert model.cost(gamma) <= lowest * (1 + 1e-9)
        places.add({1: "in place", devices: "central"}.get(gamma, "between"))
    assert places == {"in place", "between", "central"}


def test_a_run_is_priced_per_value_and_per_flop():
    options = JobOptions(target="y", theta=2, mu=0.01, alpha=2)
    assert run_cost(options, 400, 1000, devices=6, collection_points=2) == 2 * (100 + 0.01 * 9 * 1000)
