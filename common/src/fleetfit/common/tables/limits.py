"""Input past these is refused."""

MAX_LINE_BYTES = 1 << 20
MAX_COLUMNS = 10_000
MAX_FILES = 20_000
MAX_CATEGORIES = 100  # a column with more is left out
MAX_CLASSES = 250
MAX_FEATURES = 20_000  # after one-hot encoding
MAX_PARAMETERS = 5_000_000
