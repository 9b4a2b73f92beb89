import os

# Before numpy loads: the tests run many small problems and many processes at once.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
