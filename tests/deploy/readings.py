import numpy as np


def readings_csv(seed, rows=300):
    """A log in which `fault` follows from `temperature` and `vibration`, with a little noise."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, 2))
    faults = values @ [2, -1] + random.normal(scale=0.2, size=rows) > 0
    lines = [
        f"{a:.4f},{b:.4f},{'yes' if fault else 'no'}" for (a, b), fault in zip(values, faults, strict=True)
    ]
    return "\n".join(["temperature,vibration,fault", *lines, ""])
