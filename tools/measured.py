"""The measured start-ups of data/runs, and their plans."""

import argparse
import csv
import json
import math
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
GIB = 1 << 30
TABLES = ("a100-h200", "h100", "t4-l4-l40s")

sys.path.insert(0, str(ROOT / "tests"))
from support.published_configs import CONFIGS, write_config  # noqa: E402

Plan = dict[str, Any]


@dataclass
class Run:
    table: str
    cells: dict[str, str]
    model: str  # as `servemem plan` takes it

    @property
    def engine(self) -> str:
        return self.cells["engine"]

    @property
    def family(self) -> str:
        """Models that share a design: every Llama and every Gemma, but each generation of Qwen apart."""
        name = self.cells["model"].lower().replace("kimi-dev", "qwen2").replace("qwen1.5", "qwen2")
        found = re.search(r"llama|gemma|granite|phi|qwen3\.5|qwen\d", name.split("/")[-1])
        return found[0] if found else name.split("/")[0]

    def size(self, key: str) -> int:
        """0 where the run did not report it."""
        return int(self.cells.get(key) or 0)


Pairs = list[tuple[Run, Plan]]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "servemem")
    parser.add_argument(
        "--models",
        type=Path,
        default=ROOT / "build" / "models",
        help="checkpoints as OWNER/NAME; a model that is not there comes from published dimensions or the catalog",
    )


def plan(program: Path, run: Run, more: Sequence[str] = ()) -> Plan | None:
    """None when the model cannot be had."""
    cells = run.cells
    line = [str(program), "plan", run.model, "--json", "--engine", run.engine, "--gpu", cells["gpu"], *more]
    line += ["--engine-version", cells["engine_version"]]
    if cells["gpu_total_gib"]:
        line += ["--gpu-memory", cells["gpu_total_gib"] + "GiB"]
    offline = {**os.environ, "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(line + shlex.split(cells["flags"]), capture_output=True, text=True, env=offline)
    return dict(json.loads(done.stdout)) if done.returncode in (0, 1) else None


def load_runs(options: argparse.Namespace, scratch: Path, engine: str) -> list[Run]:
    runs = []
    for table in TABLES:
        with (ROOT / "data" / "runs" / f"{table}.csv").open() as file:
            rows = [row for row in csv.DictReader(file) if row["engine"] == engine and row["weights_bytes"]]
        for row in rows:
            model = name = row["model"]
            if (options.models / name).exists():
                model = str(options.models / name)
            elif name in CONFIGS:
                model = str(write_config(scratch / name, CONFIGS[name]))
            run = Run(table, row, model)
            if plan(options.program, run):
                runs.append(run)
            else:
                print(f"skipped {row['id']}: cannot plan {name}", file=sys.stderr)
    return runs


def quantile(values: Sequence[float], share: float) -> float:
    ranked = sorted(values)
    if not ranked:
        return math.nan
    return ranked[len(ranked) // 2] if share == 0.5 else ranked[math.ceil(share * len(ranked)) - 1]
