"""Made-up readings from pumps, for a demo without a file."""

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.tables import Table

SYNTHETIC_TARGET = "fault"


def sensor_readings(rows: int, seed: int) -> Table:
    """One row a minute. A worn pump runs hot, shakes and loses pressure, and is likely to have a fault."""
    random = np.random.default_rng(seed)
    minutes = np.arange(rows)
    mode = random.choice(3, rows, p=[0.2, 0.55, 0.25])
    load = np.array([0.15, 0.6, 0.95])[mode] + random.normal(0, 0.05, rows)
    wear = random.normal(0, 1, rows)
    ambient = 19 + 4 * np.sin(2 * np.pi * minutes / 1440)

    def reading(level: Floats, noise: float, decimals: int) -> Floats:
        return np.asarray(random.normal(level, noise)).round(decimals)

    has_fault = 4 * wear + 2 * load - 4.5 + random.logistic(size=rows) > 0
    return Table.from_columns(
        {
            "time": np.datetime64("2025-01-06T00:00") + minutes.astype("timedelta64[m]"),
            "mode": np.array(["idle", "normal", "boost"])[mode],
            "ambient_c": reading(ambient, 0.3, 1),
            "bearing_c": reading(ambient + 18 + 22 * load + 4 * wear, 1.5, 1),
            "vibration_mm_s": reading(3 + 1.5 * load + 0.6 * wear, 0.2, 2),
            "current_a": reading(2 + 9 * load + 0.3 * wear, 0.3, 2),
            "pressure_bar": reading(1.5 + 4 * load - 0.2 * wear, 0.15, 2),
            SYNTHETIC_TARGET: np.where(has_fault, "yes", "no"),
        }
    )
