"""The warm-start plugin inside real vLLM, which compiles a tiny model. bench/startup.py times it on a real one."""

import pytest

from support.vllm_driver import Driver, EngineError

PROMPTS = [list(range(10, 10 + length)) for length in (1, 7, 100)]
COMPILED, LOADED = {"compiled": 1, "loaded": 0}, {"compiled": 0, "loaded": 1}


@pytest.fixture(scope="module")
def driver(vllm_python, vllm_env, tmp_path_factory):
    driver = Driver(vllm_python, vllm_env, tmp_path_factory.mktemp("driver") / "vllm.log")
    yield driver
    driver.close()


@pytest.fixture(scope="module")
def model(driver, tmp_path_factory):
    return driver.write("write_model", tmp_path_factory.mktemp("llama"), "llama")


@pytest.fixture(scope="module")
def start(driver, model):
    """Starts a new engine; gives what it compiled or loaded, and its answers with their exact likelihoods."""

    def run(switch, cache, env=None, **arguments):
        variables = {"SERVEMEM_WARM_START": switch, "VLLM_CACHE_ROOT": str(cache)} | (env or {})
        with driver.engine(model, **{"enforce_eager": False, "env": variables} | arguments) as vllm:
            return vllm.call("compilations"), vllm.generate(PROMPTS, max_tokens=16)

    return run


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def cold(start, cache):
    """The answers of a first start without the plugin, which fills the cache."""
    work, answers = start("0", cache)
    assert work == COMPILED
    return answers


def test_the_installed_vllm_has_the_fault(start, cache, cold):
    """When this fails after an upgrade, vLLM no longer needs the plugin."""
    with pytest.raises(EngineError, match="has no attribute 'finalize_loading'"):
        start("0", cache, {"VLLM_FORCE_AOT_LOAD": "1"})


def test_a_warm_start_loads_its_model_and_answers_bit_for_bit(start, cache, cold):
    assert start("1", cache) == (LOADED, cold)


def test_new_weights_are_used_by_the_loaded_model(driver, eager_vllm, model, start, cache, cold):
    driver.write("write_model", model, "llama", 1)
    try:
        work, answers = start("1", cache)
        with eager_vllm.engine(model) as vllm:
            eager = vllm.generate(PROMPTS, max_tokens=16)
    finally:
        driver.write("write_model", model, "llama")
    tokens = [[answer["tokens"] for answer in each] for each in (answers, eager, cold)]
    assert work == LOADED
    assert tokens[0] == tokens[1] != tokens[2]


def test_a_changed_setting_finds_no_saved_model(start, cache, cold):
    with pytest.raises(EngineError, match="FileNotFoundError"):
        start("1", cache, {"VLLM_FORCE_AOT_LOAD": "1"}, max_model_len=256)


def test_a_damaged_saved_model_is_compiled_again(start, cache, cold):
    (saved,) = cache.glob("torch_compile_cache/torch_aot_compile/*/rank_0_0/model")
    saved.write_bytes(saved.read_bytes()[:1000])
    assert start("1", cache) == (COMPILED, cold)
