"""The Python package, built and installed as a user would. Slow, and needs a package index."""

import subprocess
import sys

import pytest

# Python's own ssl and sqlite3 load other copies of libraries that the wheel carries.
USE = """import ssl, sqlite3, servemem
print(servemem.plan("Qwen/Qwen3-8B", gpu="h200").fits, servemem.inspect("Qwen/Qwen3-8B").weights.params)"""
USE_ONLINE = "import ssl, servemem; print(servemem.run('openai-community/gpt2').memory)"


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_environment_plans_and_imports(cli, root, tmp_path, source):
    python, command = tmp_path / "venv/bin/python", tmp_path / "venv/bin/servemem"
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, root)
    run(
        python,
        "-m",
        "pip",
        "install",
        *(tmp_path.glob("*-py3-none-*.whl") if source == "wheel" else [f"git+file://{root}"]),
    )

    env = {name: value for name, value in cli.env.items() if name not in ("PYTHONPATH", "SERVEMEM_LIBRARY")}
    assert run(command, "plan", "Qwen/Qwen3-8B", "--gpu", "h200", env=env, cwd=tmp_path).startswith("Fits")
    assert run(python, "-c", USE, env=env, cwd=tmp_path) == "True 8190735360\n"

    folder = next(tmp_path.glob("venv/lib/*/site-packages/servemem/lib"))
    assert (folder.parent / "py.typed").exists()
    needed = [line.split() for line in run("ldd", folder / "servemem", folder / "libcurl.so.4").splitlines()]
    outside = {words[0].split(".")[0] for words in needed if "=>" in words and not words[2].startswith(str(folder))}
    assert outside <= {"libc", "libm", "libresolv", "libdl", "libpthread", "librt", "libgcc_s"}

    # Over TLS, with no variable to say where the system's certificates are.
    online = {
        name: value
        for name, value in env.items()
        if not name.endswith(("_CA_BUNDLE", "OFFLINE", "CERT_FILE", "CERT_DIR"))
    }
    assert "distilgpt2" in run(command, "plan", "distilbert/distilgpt2", "--gpu", "l4", env=online, cwd=tmp_path)
    assert run(python, "-c", USE_ONLINE, env=online, cwd=tmp_path) == "548090880\n"
