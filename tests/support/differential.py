"""Holds `inspect` against the hf-mem package, and their differences against docs/inspect.md."""

import json
import re
import warnings
from pathlib import Path

import hf_mem

DOCS = Path(__file__).resolve().parents[2] / "docs/inspect.md"


def theirs(model, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return hf_mem.run(model, **options)


def ours(cli, model, **options):
    words = [f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}") for name, value in options.items()]
    done = cli.run("inspect", "--model-id", model, "--json-output", *words)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def is_documented(model):
    """Whether the docs give a reason why this model's cache differs."""
    section = DOCS.read_text().partition("## Where the numbers differ")[2].partition("\n## ")[0]
    return model.rpartition("/")[2] in re.findall(r"`([^`]+)`", section)


def compare(cli, model, **options):
    """Everything but the cache must be equal, and the cache unless the docs say why not."""
    found = ours(cli, model, details=True, experimental=True, **options)
    try:
        expected = theirs(model, details=True, experimental=True, **options).to_json()
    except RuntimeError:  # it cannot size this cache
        expected = theirs(model, details=True, **options).to_json()
    assert list(found) == list(expected)
    assert (found["kv_cache"] != expected["kv_cache"]) == is_documented(model)
    if expected["kv_cache"]:
        assert found["kv_cache"] | {"bytes": 0} == expected["kv_cache"] | {"bytes": 0}
    assert found["total_memory"] == found["memory"]["bytes"] + (found["kv_cache"] or {"bytes": 0})["bytes"]
    aside = {"kv_cache": None, "total_memory": None}
    assert found | aside == expected | aside
