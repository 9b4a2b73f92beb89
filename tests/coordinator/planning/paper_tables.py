"""The predicted γ of Tables V to VII and XI to XIII in Valerio, Passarella and Conti.

The tables follow only from settings that the paper does not state: see docs/planning.md.
"""

import math

from fleetfit.coordinator.planning.paper_cost import PaperModel

ALPHAS = (0.5, 1, 2)
TOLERANCES = (1e-7, 1e-6, 1e-5, 1e-4, 1e-3)
MUS = (10, 1, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
# Devices, rows per device, features.
DATA_SETS = {"covtype": (400, 82, 54), "gisette": (50, 112, 5000), "mnist": (50, 219, 784)}

# (data set, α): one γ per tolerance.
TABLES_V_TO_VII = {
    ("covtype", 1): (7, 7, 6, 6, 5),
    ("gisette", 1): (7, 7, 7, 7, 6),
    ("mnist", 1): (3, 3, 3, 2, 2),
    ("covtype", 0.5): (17, 15, 13, 11, 8),
    ("gisette", 0.5): (19, 18, 17, 16, 14),
    ("mnist", 0.5): (5, 4, 4, 3, 2),
    ("covtype", 2): (3, 3, 3, 3, 3),
    ("gisette", 2): (3, 3, 3, 3, 3),
    ("mnist", 2): (2, 2, 2, 2, 1),
}
# Rows per device: one γ per α.
TABLE_XI = {
    50: (11, 6, 3),
    75: (6, 4, 2),
    100: (3, 3, 2),
    125: (2, 2, 1),
    200: (1, 1, 1),
    500: (1, 1, 1),
    1000: (1, 1, 1),
}
# Devices: one γ per α.
TABLE_XII = {
    50: (1, 1, 1),
    75: (1, 1, 1),
    100: (1, 1, 1),
    125: (2, 1, 1),
    200: (2, 2, 1),
    500: (3, 3, 2),
    1000: (5, 3, 2),
    2000: (7, 4, 2),
    5000: (12, 6, 2),
}
# (rows per device, α): one γ per μ.
TABLE_XIII = {
    (50, 0.5): (7, 7, 7, 7, 8, 11, 13, 13),
    (50, 1): (1, 1, 1, 2, 3, 6, 10, 13),
    (50, 2): (1, 1, 1, 1, 2, 3, 5, 9),
    (100, 0.5): (5, 5, 5, 5, 4, 3, 3, 3),
    (100, 1): (1, 1, 1, 1, 2, 3, 3, 3),
    (100, 2): (1, 1, 1, 1, 1, 2, 3, 3),
    (200, 0.5): (4, 4, 4, 3, 1, 1, 1, 1),
    (200, 1): (1, 1, 1, 1, 1, 1, 1, 1),
    (200, 2): (1, 1, 1, 1, 1, 1, 1, 1),
}


def fitted_model(devices, rows, features, *, alpha, tolerance=1e-5, mu=1e-4, feature_power=0.5):
    return PaperModel(
        devices=devices,
        rows=rows,
        features=features,
        parameters=features + 1,
        gradient_flops=14 * (features + 1),
        kappa=math.sqrt(devices * rows) * features**feature_power,
        tolerance=tolerance,
        alpha=alpha,
        mu=mu,
        theta=1,
        log_base=math.e,
    )
