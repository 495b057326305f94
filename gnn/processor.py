"""What this machine's processor is, where that decides which way is quickest."""

import re
from functools import cache
from pathlib import Path


@cache
def description() -> str:
    info = Path("/proc/cpuinfo")
    return info.read_text().partition("\n\n")[0] if info.exists() else ""


def is_zen4() -> bool:
    """It has AVX-512, but multiplies in two halves, and is slow at NumPy's sort."""
    return "avx512f" in description() and bool(re.search(r"cpu family\s*: 25\n", description()))
