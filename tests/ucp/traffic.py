"""The proof that Weft carried a program's traffic."""

import re
from collections import Counter


def traffic_in(log: str) -> Counter[str]:
    """The sends, writes, reads and atomics of all the workers that closed in a log at WEFT_LOG=info."""
    totals: Counter[str] = Counter()
    for line in re.findall(r"a UCP worker closes after (.*)", log):
        totals.update({kind: int(count) for count, kind in re.findall(r"(\d+) (\w+)", line)})
    return totals
