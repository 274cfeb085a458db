"""Runs whose distance from their plans is known, for the tests of `validate`, `report` and `--calibrate`."""

import csv
import io

MIB, GIB = 1 << 20, 1 << 30
MODEL = "Qwen/Qwen3-8B"  # in the catalog


def row(cli, name, *, engine="vllm", gpu="H200", model=MODEL, flags="", weights=0, pool=0, ready=0):
    """A table's row that measured the plan, plus the given bytes."""
    memory = cli.plan(model, "--engine", engine, "--gpu", gpu, *flags.split())["memory"]
    return {
        "id": name,
        "engine": engine,
        "model": model,
        "gpu": gpu,
        "flags": flags,
        "outcome": "started",
        "weights_bytes": memory["weights_bytes"] + weights,
        "kv_pool_bytes": memory["kv_pool_bytes"] + pool,
        "ready_bytes": memory["ready_bytes"] + ready,
    }


def text(rows, delimiter=",", **options):
    out = io.StringIO()
    columns = list(dict.fromkeys(name for each in rows for name in each))
    writer = csv.DictWriter(out, columns, delimiter=delimiter, lineterminator="\n", **options)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def write(folder, rows):
    path = folder / "runs.csv"
    path.write_text(text(rows))
    return path
