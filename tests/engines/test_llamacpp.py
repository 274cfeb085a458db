"""Plans against the real llama-server, on sizes and flags drawn from a fixed seed.

SERVEMEM_LLAMACPP_DRAWS sets the draws for each architecture, and with `-s` the errors are printed.
"""

import os
import random

import pytest
from support import gguf_models, llamacpp
from support.llamacpp import MIB

DRAWS = int(os.environ.get("SERVEMEM_LLAMACPP_DRAWS", "2"))
VARIANTS = [
    *((arch, "") for arch in gguf_models.RECIPES),
    ("llama", "experts"),
    ("gemma4", "experts"),
    ("qwen35", "mtp"),
    ("deepseek2", "whole_heads"),
]
EXPERT_MODELS = [("qwen3moe", ""), ("gpt-oss", ""), ("glm4moe", ""), ("qwen35moe", ""), ("llama4", "")]
GPU_MIB = 2048  # what the software device reports


def draw_model(draw, arch, variant, folder, **sizes):
    heads, head = draw.choice([(8, 64), (4, 128), (12, 64), (8, 128)])
    sizes = {
        "width": heads * head,
        "heads": heads,
        "head": head,
        "kv_heads": draw.choice([1, 2, 4]),
        "mlp": draw.choice([1024, 1536, 2816]),
        "vocab": draw.choice([1024, 4096, 12288]),
        "tied": arch not in ("gpt-oss", "qwen2moe", "olmo2", "olmoe", "minimax-m2") and draw.random() < 0.5,
        "quant": "Q4_0",
    } | sizes
    model = gguf_models.build(arch, {variant: 1} if variant else {}, **sizes)
    return model.write(folder / f"{arch}.gguf")


def draw_context_flags(draw, longest):
    flash = draw.choice(["on", "off", "auto"])
    types = ["f16", "f16", "q8_0", "q4_0"]
    flags = ["-c", draw.randrange(300, longest), "-fa", flash, "-ctk", draw.choice([*types, "bf16", "f32", "q5_1"])]
    flags += ["-ctv", draw.choice(types)] if flash != "off" else []
    flags += draw.choice([[], ["-np", 1], ["-np", 3], ["-np", 2, "-kvu"], ["-np", 8]])
    flags += draw.choice([[], [], ["-ub", 128], ["-ub", 1000], ["-b", 256], ["-b", 4096, "-ub", 2048]])
    return flags + draw.choice([[], [], [], ["--swa-full"], ["--embeddings", "--pooling", "mean"]])


def compare(plan, real, label, tolerance=0.01, slack_mib=0.011):
    """Each buffer must be as printed, to two decimals, and a compute buffer within `tolerance`."""
    assert real.ready, real.log[-2000:]
    planned, measured = llamacpp.planned_buffers(plan), real.buffers()
    assert any(measured.values())
    wrong = {}
    for key in sorted({*planned, *measured}, key=str):
        miss = abs(planned[key] - measured[key])
        is_compute = key[1] == "activations_bytes"
        if is_compute and measured[key]:
            print(f"\ncompute {key[0]} {100 * miss / measured[key]:.3f} % {miss:.3f} MiB {label}")
        if miss > slack_mib + tolerance * measured[key] * is_compute:
            wrong[key] = (round(planned[key], 2), measured[key])
    assert not wrong, f"planned and real MiB: {wrong} with {label}"


@pytest.mark.parametrize("seed", range(DRAWS))
@pytest.mark.parametrize(("arch", "variant"), VARIANTS)
def test_buffers_on_the_cpu(cli, llamacpp_bin, tmp_path, arch, variant, seed):
    draw = random.Random(f"cpu {arch} {variant} {seed}")
    model = draw_model(draw, arch, variant, tmp_path)
    flags = [*draw_context_flags(draw, 12000), "--fit", "off", "--no-warmup", "--no-mmap"]
    real = llamacpp.start(llamacpp_bin, "-m", model, *flags)
    plan = cli.plan(model, "--gpu", "none", *flags)
    compare(plan, real, f"{arch} {flags}")
    assert plan["settings"]["output_buffer_bytes"] / MIB == pytest.approx(
        real.number(r"output buffer size = +([\d.]+)"), abs=0.006
    )
    assert plan["settings"]["max_model_len"] == real.number(r"new slot, n_ctx = (\d+)")
    assert not [w for w in plan["warnings"] if w["code"] != "context_capped"]


@pytest.fixture
def plan_on_gpus(cli, tmp_path):
    """Plans for the software devices, which have no CUDA runtime to take room."""
    constants = tmp_path / "constants.tsv"
    constants.write_text("context_bytes_per_thread\tb0\t0\ngpu_library_bytes\tb0\t0\n")

    def plan(model, count, *flags):
        hardware = ["--gpu", ",".join(["T4"] * count), "--gpu-memory", f"{GPU_MIB}MiB"]
        return cli.plan(model, *hardware, "--constants", constants, *flags)

    return plan


def draw_placement(draw, count, has_experts):
    flags = ["-ngl", draw.choice([0, 1, 3, 6, 8, 99, 99, "all"])]
    if count > 1:
        shares = ",".join(str(draw.randrange(1, 5)) for _ in range(count))
        flags += draw.choice([[], ["-ts", shares], ["-ts", shares], ["-sm", "none", "-mg", 1]])
    moves = [[], [], [], ["-nkvo"], ["--no-op-offload"], ["-ot", r"blk\.[2-5]\.ffn_(up|down)=CPU"]]
    return flags + draw.choice(moves + [["-cmoe"], ["-ncmoe", 3], ["-ncmoe", 5]] * has_experts)


@pytest.mark.parametrize("seed", range(DRAWS // 2))
@pytest.mark.parametrize(("arch", "variant"), VARIANTS)
def test_buffers_on_gpus(plan_on_gpus, llamacpp_bin, build, tmp_path, arch, variant, seed):
    draw = random.Random(f"gpu {arch} {variant} {seed}")
    model = draw_model(draw, arch, variant, tmp_path)
    count = draw.choice([1, 1, 2, 3])
    flags = ["-c", draw.randrange(1000, 4096), "-np", draw.choice([1, 2]), "-fa", draw.choice(["on", "off"])]
    flags += [*draw_placement(draw, count, "moe" in arch), "--fit", "off", "--no-warmup", "--no-mmap"]
    real = llamacpp.start(llamacpp_bin, "-m", model, *flags, env=llamacpp.software_gpus(count, build))
    compare(plan_on_gpus(model, count, *flags), real, f"{arch} {count} {flags}", slack_mib=0.05)
