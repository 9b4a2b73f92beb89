"""The clock and the byte count that both products are read by, after every round."""

import time
from pathlib import Path


def mark(process="self"):
    """The time, and the bytes so far on the links of a process's namespace, both ways, with all headers."""
    links = [line.split() for line in Path(f"/proc/{process}/net/dev").read_text().splitlines()[2:]]
    return time.monotonic(), sum(int(link[1]) + int(link[9]) for link in links if link[0] != "lo:")
