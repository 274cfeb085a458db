"""Times requests that share a prefix on four real vLLM servers: with no cache, with vLLM's in-memory prefix cache,
with vLLM's example disk connector, and with servemem's.

    .venv/bin/python bench/connector.py

It uses the vLLM of this interpreter if there is one, and else that of scripts/setup-vllm.sh.
Each prefix is asked for twice, with different endings. Two servers run at a time: servemem's, and each other in turn.
The two answer each request one after the other, so that a change in the machine's speed falls on both alike. Before
each request the connectors' files are written out and dropped from the page cache. Exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import datetime
import json
import os
import random
import re
import sys
import tempfile
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import mean, median
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from support import lmcache_server  # noqa: E402
from support.vllm_driver import transfer_config  # noqa: E402
from support.vllm_server import Server  # noqa: E402

LEAST_SHARE_OF_SAVING = 0.90
MOST_MISS_COST = 0.03
# Enough for a background save to overlap the request that caused it, and so be paid for.
OUTPUT_TOKENS = 8
# For a save that outlasts its request to reach the disk, so that it is dropped from the page cache too.
PAUSE_S = 0.2

Pair = dict[str, Any]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=ROOT / "build/connector-benchmark.json")
    parser.add_argument("--model", default=os.environ.get("SERVEMEM_TEST_MODEL"), help="a folder or a Hub id")
    parser.add_argument("--layers", type=int, default=4, help="so many layers of it, with dummy weights; 0: as it is")
    parser.add_argument("--dtype", default="float32", help="AVX2 has no fast bfloat16")
    parser.add_argument("--block-size", type=int, default=32)
    parser.add_argument("--kv-cache-memory-bytes", type=int, default=512 << 20, help="for each server")
    parser.add_argument("--prefixes", type=int, default=8)
    parser.add_argument("--prefix-tokens", type=int, default=1500)
    parser.add_argument("--prompt-tokens", type=int, default=2815)
    parser.add_argument(
        "--lmcache", action="store_true", help="a fifth arm: LMCache's disk tier, installed beside vLLM"
    )
    parser.add_argument("--logs", type=Path, help="a folder in which to keep the servers' logs")
    parser.add_argument("flags", nargs="*", help="after --, more flags for every server")
    options = parser.parse_args()
    if options.model is None or options.prefixes < 2 or not 0 < options.prefix_tokens <= options.prompt_tokens:
        parser.error("it needs a model, two prefixes or more, and a prefix no longer than the prompt")
    return options


def arm_flags(options: argparse.Namespace, folder: Path) -> dict[str, list[Any]]:
    common = ["--enforce-eager", "--enable-prompt-tokens-details", "--max-model-len", options.prompt_tokens + 64]
    common += ["--dtype", options.dtype, "--block-size", options.block_size]
    common += ["--kv-cache-memory-bytes", options.kv_cache_memory_bytes, *options.flags]
    if options.layers:
        common += ["--load-format", "dummy", "--hf-overrides", {"num_hidden_layers": options.layers}]
    example = {
        "kv_connector": "ExampleConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {"shared_storage_path": str(folder / "example")},
    }
    uncached = [*common, "--no-enable-prefix-caching"]
    return {
        "none": uncached,
        "memory": [*common, "--enable-prefix-caching"],
        "example": [*uncached, "--kv-transfer-config", example],
        "servemem": [*uncached, "--kv-transfer-config", transfer_config(path=str(folder / "servemem"))],
    }


def prompts(options: argparse.Namespace, prefix: int) -> list[list[int]]:
    chance = random.Random(prefix)
    shared = chance.choices(range(100, 10_000), k=options.prefix_tokens)
    return [shared + chance.choices(range(100, 10_000), k=options.prompt_tokens - len(shared)) for _ in range(2)]


def files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def drop_from_page_cache(folder: Path) -> None:
    for path in files(folder):
        with contextlib.suppress(FileNotFoundError), path.open("rb") as stream:
            os.fsync(stream.fileno())
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def duel(options: argparse.Namespace, servers: dict[str, Any], folder: Path, salt: str) -> dict[str, list[Pair]]:
    """The workload on two servers. The salt keeps servemem's from finding the blocks of an earlier duel."""
    pairs: dict[str, list[Pair]] = {arm: [] for arm in servers}
    for prefix in range(options.prefixes):
        order = list(servers)[:: -1 if prefix % 2 else 1]
        answers: dict[str, list[Any]] = {arm: [] for arm in order}
        for prompt in prompts(options, prefix):
            for arm in order:
                time.sleep(PAUSE_S)
                drop_from_page_cache(folder)
                answers[arm].append(servers[arm].complete(prompt, OUTPUT_TOKENS, cache_salt=salt))
        for arm, (first, second) in answers.items():
            pair = {"prefix": prefix, "store_seconds": first["seconds"], "hit_seconds": second["seconds"]}
            pairs[arm].append(pair | {"prompt_tokens": options.prompt_tokens, "cached_tokens": second["cached"]})
        print(f"{' and '.join(servers)}: prefix {prefix + 1} of {options.prefixes}", file=sys.stderr)
    return pairs


def run(options: argparse.Namespace, folder: Path) -> dict[str, dict[str, Any]]:
    """Each arm's results, and its times as multiples of servemem's in the same duel."""
    flags = arm_flags(options, folder / "caches")
    # The worker shares the scheduler's process, as on one GPU. On its own it would spin while the other server works.
    env = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", **os.environ}

    logs = options.logs or folder

    def start(arm: str) -> Any:
        return Server(options.model, flags[arm], env, logs / f"{arm}.log")

    arms: dict[str, dict[str, Any]] = {}
    with contextlib.ExitStack() as stack:
        if options.lmcache:
            peer = lmcache_server.lmcache_server(folder / "caches/lmcache", options.block_size, logs / "peer.log")
            flags["lmcache"] = [*flags["none"], *stack.enter_context(peer)]
            env |= lmcache_server.ENV
        ours = stack.enter_context(start("servemem"))
        for arm in (arm for arm in flags if arm != "servemem"):
            with start(arm) as other:
                pairs = duel(options, {arm: other.wait(), "servemem": ours.wait()}, folder / "caches", arm)
            for name in pairs:
                arms.setdefault(name, summary(pairs[name], folder / "caches" / name))
                arms[name]["overServemem"] = over_servemem(pairs[name], pairs["servemem"])
            arms[arm]["servememPairs"] = pairs["servemem"]
    return {arm: arms[arm] | compare(arms, arm) for arm in flags}


def summary(pairs: list[Pair], folder: Path) -> dict[str, Any]:
    """A first request is a "store" and a second a "hit", in every arm. The first pair warms the server up."""
    return {
        "externalCacheHits": sum(pair["cached_tokens"] > 0 for pair in pairs) if folder.exists() else 0,
        "diskMiB": round(sum(path.stat().st_blocks * 512 for path in files(folder)) / 2**20),
        "meanStoreAll": mean(pair["store_seconds"] for pair in pairs),
        "meanHit": mean(pair["hit_seconds"] for pair in pairs),
        "warmupStoreSeconds": pairs[0]["store_seconds"],
        "steadyMeanStore": mean(pair["store_seconds"] for pair in pairs[1:]),
        "steadyMeanHit": mean(pair["hit_seconds"] for pair in pairs[1:]),
        "pairs": pairs,
    }


def over_servemem(theirs: list[Pair], ours: list[Pair]) -> dict[str, float]:
    """Medians of the ratios between neighbouring requests."""
    return {
        kind: median(a[f"{kind}_seconds"] / b[f"{kind}_seconds"] for a, b in zip(theirs[1:], ours[1:]))
        for kind in ("store", "hit")
    }


def compare(arms: dict[str, dict[str, Any]], arm: str) -> dict[str, float]:
    def over_none(name: str, kind: str) -> float:
        return float(arms[name]["overServemem"][kind] / arms["none"]["overServemem"][kind])

    return {
        "missCost": over_none(arm, "store") - 1,
        "hitTimeRatio": over_none(arm, "hit"),
        "shareOfMemorySaving": (1 - over_none(arm, "hit")) / (1 - over_none("memory", "hit")),
    }


def hardware() -> dict[str, Any]:
    import torch

    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    host = {"cpu": name and name[1], "cores": len(os.sched_getaffinity(0)), "loadAverage": os.getloadavg()[0]}
    if not torch.cuda.is_available():
        return {"gpu": None, "memoryMiB": None, "usedMiB": None} | host
    free, total = torch.cuda.mem_get_info()
    return {"gpu": torch.cuda.get_device_name(), "memoryMiB": total >> 20, "usedMiB": (total - free) >> 20} | host


def document(options: argparse.Namespace, arms: dict[str, dict[str, Any]]) -> dict[str, Any]:
    from transformers import AutoConfig

    name = Path(options.model) / ".id"
    packages = ["vllm", "torch", "transformers"] + ["lmcache"] * options.lmcache
    return {
        "format": 1,
        "kind": "vllm-servemem-kv-connector",
        "generatedAt": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        "hardware": hardware(),
        "software": {package: version(package) for package in packages},
        "model": name.read_text().strip() if name.exists() else options.model,
        "connector": {
            "class": "ServememConnector",
            "prefixTokens": options.prefix_tokens,
            "alignedPrefixTokens": max(pair["cached_tokens"] for pair in arms["servemem"]["pairs"]),
            "nativePrefixCaching": False,
            "layers": options.layers or AutoConfig.from_pretrained(options.model).get_text_config().num_hidden_layers,
            "dtype": options.dtype,
        },
        "workload": {
            "prefixes": options.prefixes,
            "requests": 2 * options.prefixes,
            "promptTokens": options.prompt_tokens,
            "outputTokens": OUTPUT_TOKENS,
        },
        "results": arms["servemem"],
        "arms": arms,
        "caveats": [
            "The first pair of each arm warms its server up; steady means and ratios leave it out.",
            "vLLM's example connector keys on the whole prompt, so a shared prefix with a new ending misses.",
            "One request at a time, in eager mode; not a throughput benchmark.",
        ],
    }


def report(arms: dict[str, Any], prefixes: int) -> bool:
    print(f"{'arm':10}{'first, s':>10}{'second, s':>11}{'miss cost':>11}{'share of saving':>17}{'disk, MiB':>11}")
    for name, arm in arms.items():
        times = f"{arm['steadyMeanStore']:10.3f}{arm['steadyMeanHit']:11.3f}"
        print(f"{name:10}{times}{arm['missCost']:+11.1%}{arm['shareOfMemorySaving']:17.0%}{arm['diskMiB']:11}")
    ours = arms["servemem"]
    targets = {
        "every second request hits": ours["externalCacheHits"] == prefixes,
        f"a hit saves at least {LEAST_SHARE_OF_SAVING:.0%} of what the in-memory cache saves": (
            arms["memory"]["hitTimeRatio"] < 1 and ours["shareOfMemorySaving"] >= LEAST_SHARE_OF_SAVING
        ),
        f"a miss costs at most {MOST_MISS_COST:.0%} more than no cache": ours["missCost"] <= MOST_MISS_COST,
    }
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {target}")
    return all(targets.values())


def main() -> int:
    if find_spec("vllm") is None and "SERVEMEM_TEST_MODEL" not in os.environ:
        os.execv(ROOT / "scripts/with-vllm.sh", ["with-vllm.sh", "python", *sys.argv])
    options = parse_arguments()
    for needed in filter(None, (options.output.parent, options.logs)):
        needed.mkdir(parents=True, exist_ok=True)
    # Beside the output, since the system's temporary folder may be in RAM.
    with tempfile.TemporaryDirectory(dir=options.output.parent) as folder:
        result = document(options, run(options, Path(folder).resolve()))
    options.output.write_text(json.dumps(result, indent=2) + "\n")
    return 0 if report(result["arms"], options.prefixes) else 1


if __name__ == "__main__":
    sys.exit(main())
