"""Six start-ups of real vLLM on the CPU: cold, warm with and without the plugin, and with other cache sizes.

The two warm cases are run in turn several times, and give their medians. Needs scripts/setup-vllm.sh, 8 GiB of memory
and a quarter of an hour on two cores. Exits with 1 unless the plugin halves a warm start and every case generates
the same text.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
MIB = 1 << 20
TARGET = 2.0


class Case(NamedTuple):
    tag: str
    plugin: int
    space_gib: int
    cache_bytes: int = 0
    max_model_len: int = 2048


# In this order, since each start finds the compile cache that those before it left.
CASES = [
    Case("cold-shim-on", plugin=1, space_gib=4),
    Case("warm-shim-on", plugin=1, space_gib=4),
    Case("warm-shim-off", plugin=0, space_gib=4),
    Case("mem-kv4gib", plugin=1, space_gib=4),
    Case("mem-kv128mib", plugin=1, space_gib=1, cache_bytes=128 * MIB),
    Case("mem-kv64mib", plugin=1, space_gib=1, cache_bytes=64 * MIB, max_model_len=1024),
]


def start(case: Case, args: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    variables = [f"SERVEMEM_WARM_START={case.plugin}", f"VLLM_CPU_KVCACHE_SPACE={case.space_gib}"]
    server = ["vllm", "serve", args.model, "--host", "127.0.0.1", "--port", args.port, "--dtype", args.dtype]
    server += ["--max-model-len", case.max_model_len]
    server += ["--kv-cache-memory-bytes", case.cache_bytes] if case.cache_bytes else []
    measure = [ROOT / "build/servemem", "measure", "--json", "--tag", case.tag, "--output", args.output]
    line = [ROOT / "scripts/with-vllm.sh", *measure, "--", *variables, *server]
    caches = {"VLLM_CACHE_ROOT": str(scratch / "vllm"), "XDG_CACHE_HOME": str(scratch)}
    done = subprocess.run(list(map(str, line)), env=os.environ | caches, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{case.tag} failed:\n{done.stderr[-3000:]}")
    run: dict[str, Any] = json.loads(done.stdout)
    return run


def main() -> None:
    engines = Path(os.environ.get("SERVEMEM_ENGINES") or Path.home() / ".cache/servemem-engines")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=engines / "vllm/model")
    parser.add_argument("--dtype", default="float32", help="without AVX-512, bfloat16 adds a minute to every start")
    parser.add_argument("--port", type=int, default=18731)
    parser.add_argument("--output", type=Path, default=ROOT / "build/startup.jsonl", help="records are appended here")
    parser.add_argument("--rounds", type=int, default=3, help="of the two warm cases")
    args = parser.parse_args()

    runs = []
    print(f"{'case':15}{'ready, s':>9}{'launch, s':>11}{'RSS, MiB':>10}{'peak':>7}  model")
    with tempfile.TemporaryDirectory() as scratch:
        for case in [CASES[0], *CASES[1:3] * args.rounds, *CASES[3:]]:
            run = start(case, args, Path(scratch))
            runs.append(run)
            startup = run["startup"]
            changed = "".join(f", as {change['name']} changed" for change in startup["changed"])
            print(
                f"{case.tag:15}{run['init_s']:9.1f}{startup['phases']['launch_s']:11.1f}{run['rss_mb']:10.0f}"
                f"{run['rss_peak_mb']:7.0f}  {startup['compile']}{changed}",
                flush=True,
            )

    on_s, off_s = (statistics.median(run["init_s"] for run in runs if run["tag"] == case.tag) for case in CASES[1:3])
    ratio = off_s / on_s
    same_text = len({run["text_generated"] for run in runs}) == 1
    print(
        f"\nWarm: {on_s:.1f} s with the plugin and {off_s:.1f} s without, {ratio:.2f} times as fast (target {TARGET})."
    )
    print(f"The generated text {'is the same in every case' if same_text else 'DIFFERS'}.")
    sys.exit(ratio < TARGET or not same_text)


if __name__ == "__main__":
    main()
