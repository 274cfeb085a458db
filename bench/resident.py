"""`plan --gpu none` against the resident memory of real vLLM and llama-server, on models and cache sizes that the
constants were not fitted on. Exits with 1 if one is over 5 % off.

Needs scripts/setup-vllm.sh and scripts/setup-llamacpp.sh, and fetches two small models from huggingface.co.
--refit measures the fitting cases instead, and prints the values for data/constants.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))
from support import blank_llama, gguf_models  # noqa: E402

ENGINES = Path(os.environ.get("SERVEMEM_ENGINES") or Path.home() / ".cache/servemem-engines")
PROGRAM = ROOT / "build/servemem"
MIB = 1 << 20
LIMIT_PERCENT = 5
CONSTANTS = {
    "vllm": ["cpu_process_bytes", "cpu_token_bytes", "cpu_compiler_bytes", "cpu_compiled_layer_bytes"],
    "llama.cpp": ["process_bytes", "bytes_per_token", "bytes_per_merge", "bytes_per_node"],
}

Run = dict[str, Any]
Case = tuple[str, list[object]]  # a label, and the launch line


def fetch(name: str) -> Path:
    folder = ENGINES / "models" / name
    if not (folder / "model.safetensors").exists():
        files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
        line = [str(ENGINES / "vllm/bin/hf"), "download", name, *files, "--local-dir", str(folder)]
        subprocess.run(line, check=True, stdout=sys.stderr)
    return folder


def gguf_like(folder: Path, path: Path) -> Path:
    """A Q8_0 file with a real Llama's shape and tokenizer. Its weights are zeros, which take the same memory."""
    config = json.loads((folder / "config.json").read_text())
    bpe = json.loads((folder / "tokenizer.json").read_text())["model"]
    names = {"layers": "num_hidden_layers", "width": "hidden_size", "mlp": "intermediate_size", "vocab": "vocab_size"}
    names |= {"heads": "num_attention_heads", "kv_heads": "num_key_value_heads", "tied": "tie_word_embeddings"}
    model = gguf_models.build("llama", merges=True, **{ours: config[theirs] for ours, theirs in names.items()})
    model.keys["tokenizer.ggml.tokens"] = sorted(bpe["vocab"], key=bpe["vocab"].get)
    model.keys["tokenizer.ggml.merges"] = [m if isinstance(m, str) else " ".join(m) for m in bpe["merges"]]
    model.write(path)
    return path


def vllm_cases(scratch: Path, refit: bool) -> Iterator[Case]:
    def serve(model: Path, pool_mib: int, *flags: str) -> list[object]:
        return ["vllm", "serve", model, "--max-model-len", 1024, "--kv-cache-memory-bytes", pool_mib * MIB, *flags]

    if refit:
        tiny = blank_llama.write(scratch / "tiny", layers=2, width=128, mlp=256, vocab=1024, tied=False)
        wordy = blank_llama.write(scratch / "wordy", layers=4, width=1024, mlp=2816, vocab=151936, tied=True)
        wide = blank_llama.write(scratch / "wide", layers=12, width=2048, mlp=8192, vocab=32000, tied=False)
        deep = blank_llama.write(scratch / "deep", layers=24, width=512, mlp=1024, vocab=8192, tied=False)
        for model in (tiny, wordy, wide):
            yield model.name, serve(model, 256, "--enforce-eager")
        for model in (tiny, deep):
            for start in ("cold", "warm"):
                yield f"{model.name}, compiled, {start}", serve(model, 256, "--dtype", "float32")
        return
    smol, gpt2 = fetch("HuggingFaceTB/SmolLM2-360M-Instruct"), fetch("openai-community/gpt2")
    yield "SmolLM2-360M, eager, 2 GiB", ["VLLM_CPU_KVCACHE_SPACE=2", "vllm", "serve", smol, "--enforce-eager"]
    yield "SmolLM2-360M, eager, float32, 700 MiB", serve(smol, 700, "--enforce-eager", "--dtype", "float32")
    for start in ("cold", "warm"):
        yield f"GPT-2, compiled, {start}, 1.5 GiB", serve(gpt2, 1536, "--dtype", "float32")


def llamacpp_cases(scratch: Path, refit: bool) -> Iterator[Case]:
    def serve(model: Path, *flags: object) -> list[object]:
        return [ENGINES / "llamacpp/bin/llama-server", "--offline", "-t", 1, "-m", model, *flags]

    def blank(arch: str, **sizes: Any) -> Path:
        return Path(gguf_models.build(arch, **sizes).write(scratch / f"{arch}.gguf"))

    if refit:
        for layers, vocab, merges in [(2, 1024, False), (48, 1024, False), (4, 262144, False), (4, 151936, True)]:
            model = blank("llama", layers=layers, vocab=vocab, merges=merges, width=256, heads=4, mlp=512)
            yield f"{layers} layers, {vocab} tokens", serve(model, "-c", 2048)
        return
    smol = gguf_like(fetch("HuggingFaceTB/SmolLM2-360M-Instruct"), scratch / "smol.gguf")
    yield "SmolLM2-360M's shape, -c 8192", serve(smol, "-c", 8192)
    yield "SmolLM2-360M's shape, -c 1024, q8_0", serve(smol, "-c", 1024, "-ctk", "q8_0", "-ctv", "q8_0")
    yield "a Gemma 3 of 18 layers, -c 20000", serve(blank("gemma3", layers=18, vocab=100000, tied=True), "-c", 20000)
    yield "a Qwen3.5 hybrid, -c 6000", serve(blank("qwen35", vocab=60000, merges=True), "-c", 6000)
    yield "a Mamba, -np 8", serve(blank("mamba", layers=24, width=768, vocab=50280, merges=True), "-np", 8)


def measure(label: str, server: list[object], scratch: Path) -> Run:
    caches = {"VLLM_CACHE_ROOT": str(scratch / "vllm"), "XDG_CACHE_HOME": str(scratch)}
    # A Vulkan driver that llama.cpp finds would add its own memory.
    env = os.environ | caches | {"SERVEMEM_WARM_START": "1", "VK_DRIVER_FILES": os.devnull}
    line = [ROOT / "scripts/with-vllm.sh", PROGRAM, "measure", "--json", "--", *server]
    line += ["--host", "127.0.0.1", "--port", 18733]
    done = subprocess.run(list(map(str, line)), env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{label} failed:\n{done.stderr[-3000:]}")
    run: Run = json.loads(done.stdout)
    return run


def slopes(run: Run, names: list[str], scratch: Path) -> list[float]:
    """The plan with these constants at zero, then what a byte of each adds: the formulas live in the program alone."""
    step = 1000
    planned = []
    for raised in [None, *names]:
        (scratch / "constants.tsv").write_text("".join(f"{name}\t0.1\t{step * (name == raised)}\n" for name in names))
        command = [os.path.expanduser(word) for word in run["command"]]
        line = [PROGRAM, "plan", "--json", "--gpu", "none", "--constants", scratch / "constants.tsv", "--", *command]
        planned.append(
            json.loads(subprocess.check_output(list(map(str, line)), stderr=subprocess.DEVNULL))["memory"][
                "ready_bytes"
            ]
        )
    return [planned[0], *((each - planned[0]) / step for each in planned[1:])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=CONSTANTS, help="only this one")
    parser.add_argument("--refit", action="store_true")
    args = parser.parse_args()
    worst = 0.0
    print(f"{'':11}{'case':42}{'RSS, MiB':>9}{'planned':>9}{'error':>9}  (target {LIMIT_PERCENT} %)")
    for engine in [args.engine] if args.engine else CONSTANTS:
        with tempfile.TemporaryDirectory() as folder:
            scratch, rows = Path(folder), []
            for label, server in (vllm_cases if engine == "vllm" else llamacpp_cases)(scratch, args.refit):
                run = measure(label, server, scratch)
                real, planned = run["memory"]["ready_bytes"], run["plan"]["memory"]["ready_bytes"]
                percent = 100 * (planned - real) / real
                worst = max(worst, abs(percent))
                print(f"{engine:11}{label:42}{real / MIB:9.0f}{planned / MIB:9.0f}{percent:+7.1f} %", flush=True)
                if args.refit:
                    rows.append([real, *slopes(run, CONSTANTS[engine], scratch)])
            if rows:
                table = np.array(rows)
                values = np.linalg.lstsq(table[:, 2:], table[:, 0] - table[:, 1], rcond=None)[0]
                print(
                    "".join(f"{name}\t{float(f'{value:.3g}'):.0f}\n" for name, value in zip(CONSTANTS[engine], values))
                )
    sys.exit(worst > LIMIT_PERCENT and not args.refit)


if __name__ == "__main__":
    main()
