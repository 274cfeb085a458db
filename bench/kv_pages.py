"""Writes the bf16 KV pages of a real model to a file, as input for the store's compression benchmark.

    scripts/with-vllm.sh python bench/kv_pages.py

vLLM reads real prose, Python's own reference texts, and the file gets its pages exactly as the connector hands them to
the store: an array with a row for each block, which has all its layers.
"""

from __future__ import annotations

import argparse
import ctypes
import os
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from servemem.connector.geometry import layer_runs

BLOCK_TOKENS = 128
PROMPT_BLOCKS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, nargs="?", default=Path(__file__).parents[1] / "build/kv-pages.npy")
    parser.add_argument("--model", default=os.environ.get("SERVEMEM_TEST_MODEL"))
    parser.add_argument("--prompts", type=int, default=5, help=f"of {PROMPT_BLOCKS * BLOCK_TOKENS} tokens each")
    options = parser.parse_args()

    # In one process, where the cache can be read.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    from vllm import LLM, SamplingParams

    llm = LLM(
        options.model,
        dtype="bfloat16",
        enforce_eager=True,
        block_size=BLOCK_TOKENS,
        max_model_len=1024,
        kv_cache_memory_bytes=256 << 20,
    )
    texts = [llm.get_tokenizer().encode(text[:8000]) for text in dict.fromkeys(topics.values())]
    length = PROMPT_BLOCKS * BLOCK_TOKENS
    prompts = [{"prompt_token_ids": text[:length]} for text in texts if len(text) >= length][: options.prompts]
    llm.generate(prompts, SamplingParams(max_tokens=1), use_tqdm=False)
    blocks = full_blocks(llm)
    np.save(options.file, np.stack([np.frombuffer(block, np.uint8) for block in blocks]))
    print(f"{options.file}: {len(blocks)} blocks of {len(blocks[0]):,} bytes")


def full_blocks(llm: Any) -> list[bytes]:
    """The blocks in vLLM's own prefix cache, which takes only full ones."""
    pool = llm.llm_engine.engine_core.engine_core.scheduler.kv_cache_manager.block_pool
    (layers,) = llm.collective_rpc(lambda worker: worker.model_runner.kv_caches)
    runs = [
        run
        for layer in layers
        for run in layer_runs(layer.data_ptr(), layer.shape, layer.stride(), layer.element_size(), len(pool.blocks))
    ]
    return [
        b"".join(ctypes.string_at(run.address + block.block_id * run.stride, run.length) for run in runs)
        for block in pool.blocks
        if block.block_hash is not None
    ]


if __name__ == "__main__":
    main()
