"""The time and memory in which a model over each limit is refused. Exits 1 above a second or 256 MiB."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from support.oversized import CASES, write_case  # noqa: E402


def main() -> None:
    worst_seconds = worst_mib = 0.0
    for name in CASES:
        with tempfile.TemporaryDirectory() as folder:
            line = [ROOT / "build/bench_peak", ROOT / "build/servemem", *write_case(name, Path(folder))]
            runs = [subprocess.run(line, capture_output=True, text=True).stdout.split() for _ in range(3)]
        seconds, mib = sorted((float(seconds), int(kib) / 1024) for seconds, kib in runs)[1]
        worst_seconds, worst_mib = max(worst_seconds, seconds), max(worst_mib, mib)
        print(f"{name:20}{seconds:7.2f} s{mib:7.0f} MiB")
    print(f"{'the most':20}{worst_seconds:7.2f} s{worst_mib:7.0f} MiB   target: at most 1 s and 256 MiB")
    sys.exit(worst_seconds > 1 or worst_mib > 256)


if __name__ == "__main__":
    main()
