"""Small logs in the engines' formats, for what cannot be started here: there is no GPU. The wordings are those of the
engines' sources, and the figures are made up."""


def vllm(*, version="0.33.0", args="", upto="ready", ranks=("EngineCore pid=7",), pool="40.5"):
    """A start-up as far as `upto`: launch, loading, loaded, pool or ready."""

    def lines(who, second, *texts):
        return [f"({name}) INFO 03-01 10:00:{second:02} [x.py:1] {text}" for text in texts for name in who]

    server, core = ["APIServer pid=1"], ["EngineCore pid=7"]
    given = f"'model_tag': 'acme/m', 'model': 'acme/m', 'max_model_len': 8192{args}"
    steps = {
        "launch": lines(server, 0, f" ▄▄ ▄█ █     █     █ ▀▄▀ █  version {version}", f"non-default args: {{{given}}}"),
        "loading": lines(ranks, 5, "Starting to load model acme/m..."),
        "loaded": lines(ranks, 15, "Model loading took 15.25 GiB memory and 9.912345 seconds"),
        "pool": lines(ranks, 30, f"Available KV cache memory: {pool} GiB"),
        "ready": [
            *lines(
                core, 30, "GPU KV cache size: 294,912 tokens, Maximum concurrency for 8,192 tokens per request: 36.00x"
            ),
            *lines(ranks, 38, "Graph capturing finished in 8 secs, took 0.50 GiB"),
            *lines(
                ranks,
                38,
                "Free memory on device (78.5/79.25 GiB) on startup. Desired GPU memory "
                "utilization is (0.92, 72.91 GiB). "
                "Actual usage is 15.5 GiB for consumed memory (weights + non-torch), 2.0 GiB for peak activation, and "
                "0.5 GiB for CUDAGraph memory.",
            ),
            *lines(core, 39, "init engine (profile, create kv cache, warmup model) took 24.00 s"),
            *lines(server, 42, "Starting vLLM server on http://0.0.0.0:8000"),
            "(APIServer pid=1) INFO:     Application startup complete.",
        ],
    }
    names = list(steps)
    return "".join(f"{line}\n" for name in names[: names.index(upto) + 1] for line in steps[name])


def traceback(error, frame="main"):
    return f'Traceback (most recent call last):\n  File "/x/y.py", line 3, in {frame}\n    go()\n{error}\n'


def sglang(*, args="'tp_size': 2", upto=None):
    lines = [
        f"[2026-03-01 10:00:00] server_args={{'model_path': 'acme/m', 'api_key': 'hunter2', 'context_length': 32768, "
        f"'mem_fraction_static': 0.85, 'lora_paths': [], 'dp_size': 1, {args}, 'device': 'cuda'}}",
        *(
            f"[2026-03-01 10:00:{second} TP{rank}] {text}"
            for second, text in [
                (10, "Load weight begin. avail mem=78.50 GB"),
                (20, "Load weight end. elapsed=10.00 s, type=M, avail mem=70.50 GB, mem usage=8.00 GB."),
                (
                    21,
                    "Mamba Cache is allocated. max_mamba_cache_size: 9, conv_state size: "
                    "0.25GB, ssm_state size: 3.00GB ",
                ),
                (
                    22,
                    "Full KV Cache is allocated. dtype: torch.bfloat16, #tokens: 1000, K size: "
                    "10.00 GB, V size: 10.00 GB",
                ),
                (
                    22,
                    "SWA KV Cache is allocated. dtype: torch.bfloat16, #tokens: 800, K size: 8.00 GB, V size: 8.00 GB",
                ),
                (22, "SWAKVPool mem usage: 36.00 GB, swa size: 800, full size: 1000"),
                (25, "Capture target prefill CUDA graph end. elapsed=3.00 s, mem usage=1.00 GB, avail mem=9.00 GB."),
                (
                    28,
                    "Capture target decode CUDA graph end. bs=[1, 2], elapsed=3.00 s, mem "
                    "usage=0.50 GB, avail mem=8.50 GB.",
                ),
            ]
            for rank in (0, 1)
        ),
        "[2026-03-01 10:00:29 TP0] max_total_num_tokens=1000, chunked_prefill_size=8192, max_prefill_tokens=16384, "
        "max_running_requests=48, context_len=32768, available_gpu_mem=8.50 GB",
        "[2026-03-01 10:00:30] INFO:     Application startup complete.",
        "[2026-03-01 10:00:33] The server is fired up and ready to roll!",
    ]
    end = next((i + 1 for i, line in enumerate(lines) if upto and upto in line), len(lines))
    return "".join(f"{line}\n" for line in lines[:end])


def llamacpp(*, upto=None):
    lines = [
        "build: 7700 (abc1234) with GNU 13.2.0 for Linux x86_64",
        "main: HTTP server is listening, hostname: 127.0.0.1, port: 8080, http threads: 7",
        "srv    load_model: loading model 'm.gguf'",
        "llama_model_load_from_file_impl: using device CUDA0 (NVIDIA GeForce RTX 4090) (0000:01:00.0) - 23000 MiB free",
        "llama_model_load_from_file_impl: using device CUDA1 (NVIDIA GeForce RTX 3090) (0000:02:00.0) - 23000 MiB free",
        "print_info: n_layer          = 32",
        "load_tensors: loading model tensors, this can take a while... (mmap = true)",
        "load_tensors: offloaded 33/33 layers to GPU",
        "load_tensors:   CPU_Mapped model buffer size =   300.00 MiB",
        "load_tensors:        CUDA0 model buffer size =  2000.00 MiB",
        "load_tensors:        CUDA1 model buffer size =  2500.00 MiB",
        "llama_context: constructing llama_context",
        "llama_context: n_seq_max     = 2",
        "llama_context: n_ctx         = 32768",
        "llama_context: n_ctx_seq     = 16384",
        "llama_context: n_ubatch      = 512",
        "llama_context: flash_attn    = disabled",
        "llama_context: kv_unified    = false",
        "llama_context:  CUDA_Host  output buffer size =     1.00 MiB",
        "llama_kv_cache:      CUDA0 KV buffer size =  1024.00 MiB",
        "llama_kv_cache:      CUDA1 KV buffer size =  1000.00 MiB",
        "llama_kv_cache: size = 2024.00 MiB ( 16384 cells,  32 layers,  2/2 seqs), K (q8_0): "
        "1.00 MiB, V (f16): 1.00 MiB",
        "llama_memory_recurrent:      CUDA1 RS buffer size =    50.00 MiB",
        "llama_context:      CUDA0 compute buffer size =   100.00 MiB",
        "llama_context:      CUDA1 compute buffer size =   400.00 MiB",
        "llama_context:  CUDA_Host compute buffer size =    20.00 MiB",
        "main: model loaded",
        "main: server is listening on http://127.0.0.1:8080",
    ]
    end = next((i + 1 for i, line in enumerate(lines) if upto and upto in line), len(lines))
    return "".join(f"{line}\n" for line in lines[:end])
