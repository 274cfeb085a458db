"""vLLM's rules and the model families, against the real vLLM on the CPU and the transformers that it uses."""

import json

import pytest

from support.vllm_driver import EngineError

MIB = 1 << 20
FAMILIES = """afmoe apertus arcee bamba bloom codegen cohere cohere2 deepseek_v2 deepseek_v32 ernie4_5 ernie4_5_moe
    exaone4 exaone_moe falcon falcon_h1 falcon_mamba flex_olmo gemma gemma2 gemma3 gemma3_text gemma3n_text gemma4
    gemma4_text glm glm4 glm4_moe_lite glm_moe_dsa gpt2 gpt_bigcode gpt_neo gpt_neox gpt_oss gptj granite granitemoe
    granitemoehybrid granitemoeshared helium jais2 jamba lfm2 llama llama4_text mamba mamba2 mimo_v2_flash minicpm3
    minimax minimax_m2 ministral3 mistral mixtral mpt nemotron_h olmo olmo2 olmo3 olmo_hybrid olmoe opt persimmon phi
    phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_5_moe_text qwen3_5_text qwen3_moe qwen3_next seed_oss smollm3 solar_open
    stablelm starcoder2 vaultgemma"""


def test_a_config_alone_gives_the_parameters_that_transformers_builds(cli, eager_vllm, tmp_path):
    with eager_vllm.fork():
        counts = eager_vllm.call("run", "reference_models", "write_defaults", tmp_path, FAMILIES.split())
    ours = {f: json.loads(cli.run("inspect", tmp_path / f, "-o", "json").stdout)["weights"]["params"] for f in counts}
    assert ours == pytest.approx(counts, rel=0.001)


@pytest.fixture(scope="module")
def engine_version(vllm_python):
    return next(vllm_python.parents[1].glob("lib/*/site-packages/vllm-*.dist-info")).stem.split("-")[1].split("+")[0]


def flags(settings):
    words = []
    for key, value in settings.items():
        words += [f"--no-{key}"] if value is False else [f"--{key}"] if value is True else [f"--{key}", value]
    return words


@pytest.mark.parametrize(
    ("family", "more"),
    [
        ("llama", {}),
        ("gemma3_text", {}),
        ("gemma3_text", {"disable_hybrid_kv_cache_manager": True}),
        ("lfm2", {"enable_prefix_caching": False}),
        ("qwen3_5_text", {}),
    ],
)
def test_groups_blocks_and_concurrency(cli, eager_vllm, engine_version, tmp_path, family, more):
    model = eager_vllm.write("write_model", tmp_path / family, family)
    settings = {"dtype": "float32", "block_size": 32, "max_model_len": 1000, "max_num_seqs": 8}
    settings |= {"max_num_batched_tokens": 256, "kv_cache_memory_bytes": 21 * MIB, **more}
    with eager_vllm.engine(model, **settings):
        real = eager_vllm.call("pool")
    plan = cli.plan(model, "--gpu", "none", "--engine-version", engine_version, *flags(settings))
    assert plan["kv"]["max_concurrency"] == pytest.approx(real["concurrency"], rel=1e-6)
    assert plan["memory"]["kv_pool_bytes"] % real["blocks"] == 0


@pytest.mark.parametrize(
    ("more", "words", "code"),
    [
        ({"kv_cache_memory_bytes": MIB // 2}, "KV cache is needed", "context_too_long"),
        ({"max_model_len": 2000}, "greater than the derived max_model_len", "beyond_model_length"),
        (
            {
                "max_model_len": 2000,
                "hf_overrides": {
                    "rope_parameters": {
                        "rope_type": "yarn",
                        "rope_theta": 10000,
                        "factor": 4.0,
                        "original_max_position_embeddings": 1024,
                    }
                },
            },
            "greater than the derived max_model_len",
            "beyond_model_length",
        ),
        ({"max_num_batched_tokens": 4}, "max_num_batched_tokens", "batch_too_small"),
    ],
)
def test_refusals(cli, eager_vllm, engine_version, tmp_path, more, words, code):
    model = eager_vllm.write("write_model", tmp_path / "llama", "llama")
    settings = {"dtype": "float32", "max_model_len": 1000, "max_num_seqs": 8, "kv_cache_memory_bytes": 16 * MIB, **more}
    with pytest.raises(EngineError, match=words), eager_vllm.engine(model, **settings):
        pass
    typed = {key: json.dumps(value) if isinstance(value, dict) else value for key, value in settings.items()}
    plan = cli.plan(model, "--gpu", "none", "--engine-version", engine_version, *flags(typed))
    assert plan["refusal"]["code"] == code
