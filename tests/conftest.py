import os
import signal
from pathlib import Path

import pytest

# Before numpy loads: the tests run many small problems and many processes at once.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Started in the background, the tests would pass an ignored Ctrl-C on to the commands that they interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that docs/benchmarks.md describes."""
    folder = Path(os.environ.get("FLEETFIT_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set FLEETFIT_TEST_DATA to the folder of public data sets")
    return folder
