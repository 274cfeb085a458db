"""Real models on huggingface.co: plans, and `inspect` beside the hf-mem package."""

import json
import os

import pytest

from support.differential import compare

MODELS = [
    "openai-community/gpt2",
    "openai/whisper-tiny",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-t5/t5-small",
    "google-bert/bert-base-uncased",
    "timm/resnet18.a1_in1k",
]


@pytest.fixture(autouse=True)
def online(cli):
    del cli.env["HF_HUB_OFFLINE"]
    cli.env |= {name: value for name, value in os.environ.items() if name.startswith("HF_HUB_") and "TIMEOUT" in name}


@pytest.mark.parametrize("model", MODELS)
def test_hf_mem_finds_the_same(cli, model):
    compare(cli, model)


@pytest.mark.parametrize(
    ("model", "parameters", "context"), [(MODELS[0], 124_439_808, 1024), (MODELS[1], 37_760_640, 448)]
)
def test_a_plan_and_the_same_again_offline(cli, model, parameters, context):
    plan = cli.plan(model, "--gpu", "l4")
    assert plan["fits"] and plan["settings"]["max_model_len"] == context
    assert "catalog_model" not in [warning["code"] for warning in plan["warnings"]]
    assert plan["memory"]["weights_bytes"] == pytest.approx(2 * parameters, rel=0.02)  # float32 is served in 16 bits
    pinned = cli.plan(f"{model}@{plan['model']['revision']}", "--gpu", "l4", env={"HF_HUB_OFFLINE": 1})
    assert pinned["memory"] == cli.plan(f"https://huggingface.co/{model}", "--gpu", "l4")["memory"] == plan["memory"]


def test_an_onnx_repository_is_listed(cli):
    listing = json.loads(cli.run("inspect", "Xenova/all-MiniLM-L6-v2", "-o", "json").stdout)
    sizes = {file["file"]: file["weights"]["bytes"] for file in listing["files"]}
    assert sizes["onnx/model.onnx"] == pytest.approx(4 * 22.6e6, rel=0.01)
