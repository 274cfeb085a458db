"""Fixtures for the tests that run real engines. `make test-engines` installs the engines first."""

import os
import subprocess
from pathlib import Path

import pytest

from support.vllm_driver import Driver

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"


@pytest.fixture(scope="session")
def engines_dir():
    """Where the scripts/setup-*.sh install."""
    return Path(os.environ.get("SERVEMEM_ENGINES") or Path.home() / ".cache/servemem-engines")


def _installed(path, script):
    # A failure and not a skip: whoever asks for the engine tests must not get a pass without them.
    if not path.exists():
        pytest.fail(f"{path} is missing; run scripts/{script}", pytrace=False)
    return path


@pytest.fixture(scope="session")
def llamacpp_bin(engines_dir):
    """The folder that holds llama-server."""
    return _installed(engines_dir / "llamacpp/bin/llama-server", "setup-llamacpp.sh").parent


@pytest.fixture(scope="session")
def valkey_bin(engines_dir):
    """The folder that holds valkey-server."""
    return _installed(engines_dir / "valkey/bin/valkey-server", "setup-valkey.sh").parent


@pytest.fixture(scope="session")
def vllm_python(engines_dir):
    """The interpreter that has vLLM and torch. The `vllm` command is beside it."""
    return _installed(engines_dir / "vllm/bin/python", "setup-vllm.sh")


@pytest.fixture(scope="session")
def vllm_model(engines_dir):
    """The folder of a small real model."""
    return _installed(engines_dir / "vllm/model/.id", "setup-vllm.sh").parent


@pytest.fixture(scope="session")
def vllm_env(vllm_python, vllm_model, tmp_path_factory):
    """The environment of scripts/with-vllm.sh, with a compile cache of its own. Copy to change."""
    listing = subprocess.run([SCRIPTS / "with-vllm.sh", "env", "-0"], check=True, stdout=subprocess.PIPE).stdout
    env = dict(os.fsdecode(entry).split("=", 1) for entry in listing.split(b"\0") if entry)
    return env | {"VLLM_CACHE_ROOT": str(tmp_path_factory.mktemp("vllm-cache"))}


@pytest.fixture(scope="session")
def eager_vllm(vllm_python, vllm_env, build, tmp_path_factory):
    """A support.vllm_driver.Driver whose engines compile nothing."""
    folder = tmp_path_factory.mktemp("driver")
    env = vllm_env | {
        # vLLM inspects each architecture in a subprocess, once for a cache root.
        "VLLM_CACHE_ROOT": str(build / "vllm-cache"),
        "XDG_CACHE_HOME": str(folder),
        # Even in eager mode it compiles a few functions, for seconds each.
        "TORCHDYNAMO_DISABLE": "1",
    }
    driver = Driver(vllm_python, env, folder / "vllm.log")
    yield driver
    driver.close()
