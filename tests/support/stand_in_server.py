"""A stand-in for the three servers, for what needs a GPU and for faults. `install` puts it on a PATH under their names.

It logs the lines that the real one would, serves their API, and appends each request to $STAND_IN_REQUESTS.
$STAND_IN is JSON that steers it:

    gpu_mib    what it holds of GPU $CUDA_VISIBLE_DEVICES (lib_nvml.c) at "load", "ready", "text" and "media"
    takes      the kinds of media that it accepts
    pooling    it embeds, and generates nothing
    compiles   it keeps a compile cache as vLLM does; "faulty" fails to load from it, as vLLM does on the CPU
    fault      "refuse", "never_ready", "die_on_text", "hang_on_text" or "error_on_text"
    say        a line to log
"""

import base64
import hashlib
import json
import os
import socket
import socketserver
import sys
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

SCRIPT = json.loads(os.environ.get("STAND_IN", "{}"))
ENGINE = {"vllm": "vllm", "sglang": "sglang", "llama-server": "llamacpp"}.get(Path(sys.argv[0]).name)


def install(folder):
    folder.mkdir(exist_ok=True)
    for name in ("vllm", "sglang", "llama-server", "other-server"):
        (folder / name).write_text(f"#!{sys.executable} -S\n{Path(__file__).read_text()}")
        (folder / name).chmod(0o755)
    return folder


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def flag(name, default=None):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else default


def say(line):
    print(line, flush=True)


def hold(moment):
    if moment not in SCRIPT.get("gpu_mib", {}):
        return
    for rank, index in enumerate(os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")):
        path = Path(os.environ["STAND_IN_NVML"], index)
        fields = path.read_text().split(" ")
        fields[2] = str(USED_BEFORE.setdefault(index, int(fields[2])) + SCRIPT["gpu_mib"][moment] + rank)
        path.with_suffix(".new").write_text(" ".join(fields))
        path.with_suffix(".new").replace(path)


USED_BEFORE = {}


def compile_model(length):
    digest = hashlib.sha256(f"{length} {flag('--dtype')}".encode()).hexdigest()
    saved = Path(os.environ["VLLM_CACHE_ROOT"], "torch_compile_cache/torch_aot_compile", digest, "rank_0_0/model")
    if saved.exists() and SCRIPT["compiles"] != "faulty":
        say(f"INFO Directly load AOT compilation from path {saved}")
        return
    if saved.exists():
        reason = "'function' object has no attribute 'finalize_loading'"
        say(f"WARNING Compiling model again due to a load failure from {saved}, reason: {reason}")
    saved.parent.mkdir(parents=True, exist_ok=True)
    saved.touch()
    say(f"INFO saved AOT compiled function to {saved}")


def start_vllm():
    model, length = sys.argv[2], int(flag("--max-model-len", 4096))
    given = {"model": model, "max_model_len": length}
    given |= {name[2:].replace("-", "_"): flag(name) for name in ("--dtype", "--api-key") if flag(name)}
    say(f"INFO non-default args: {given}")
    say(f"INFO Starting to load model {model}...")
    if SCRIPT.get("fault") == "refuse":
        say(
            "ValueError: To serve at least one request with the model's max seq len (40960), (5.62 GiB KV cache is "
            "needed, which is larger than the available KV cache memory (4.00 GiB). Based on the available memory, "
            "the estimated maximum model length is 29120."
        )
        sys.exit(1)
    say("INFO Model loading took 15.25 GiB memory and 1.0 seconds")
    if SCRIPT.get("compiles"):
        compile_model(length)
    say("INFO Available KV cache memory: 50.00 GiB\nINFO GPU KV cache size: 364,080 tokens")
    say("INFO Graph capturing finished in 1 secs, took 0.50 GiB")
    say("INFO init engine (profile, create kv cache, warmup model) took 1.0 seconds")


def start_sglang():
    say(f"server_args=ServerArgs(model_path='{flag('--model-path')}', tp_size=1)")
    say("Load weight begin. avail mem=78.00 GB")
    say("Load weight end. type=Qwen3ForCausalLM, dtype=torch.bfloat16, avail mem=62.75 GB, mem usage=15.25 GB.")
    say("KV Cache is allocated. #tokens: 364080, K size: 25.00 GB, V size: 25.00 GB")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def is_allowed(self):
        allowed = not flag("--api-key") or self.headers["Authorization"] == f"Bearer {flag('--api-key')}"
        if not allowed:
            self.answer(401, {"error": "Unauthorized"})
        return allowed

    def do_GET(self):
        pages = {
            "vllm": {"/version": {"version": "0.33.0"}},
            "sglang": {"/server_info": {"version": "0.5.23"}},
            "llamacpp": {"/props": {"build_info": "b9222-3c585b3"}},
        }.get(ENGINE, {}) | {"/v1/models": {"data": [{"id": "served", "owned_by": ENGINE}]}}
        if self.path == "/health":  # it listens before it is ready, as llama.cpp and SGLang do
            self.server.asked += 1
            ready = self.server.asked > 1 and SCRIPT.get("fault") != "never_ready"
            hold("ready" if ready else "load")
            self.answer(200 if ready else 503, {})
        elif self.is_allowed():
            self.answer(200 if self.path in pages else 404, pages.get(self.path, {}))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with open(os.environ.get("STAND_IN_REQUESTS", os.devnull), "a") as log:
            print(json.dumps({"path": self.path, **request}), file=log)
        if not self.is_allowed():
            return
        if self.path == "/v1/chat/completions":
            self.take_medium(request["messages"][0]["content"][0])
        elif (self.path == "/v1/embeddings") != bool(SCRIPT.get("pooling")):
            self.answer(404, {"detail": "Not Found"})
        else:
            self.take_text(request)

    def take_text(self, request):
        if SCRIPT.get("fault") == "die_on_text":
            os.kill(os.getpid(), 9)
        if SCRIPT.get("fault") == "hang_on_text":
            time.sleep(600)
        if SCRIPT.get("fault") == "error_on_text":
            return self.answer(400, {"error": {"message": SCRIPT["say"]}})
        hold("text")
        self.answer(200, {"choices": [{"text": " Paris"}], "usage": {"completion_tokens": request.get("max_tokens")}})

    def take_medium(self, part):
        if part["type"] not in SCRIPT.get("takes", ()):
            return self.answer(400, {"error": {"message": "not a multimodal model"}})
        medium = part[part["type"]]
        base64.b64decode(medium.get("data") or medium["url"].split(",")[1], validate=True)
        hold("media")
        self.answer(200, {})


def main():
    say(SCRIPT.get("say", ""))
    hold("load")
    {"vllm": start_vllm, "sglang": start_sglang}.get(ENGINE, lambda: None)()
    socketserver.TCPServer.allow_reuse_address = True
    if flag("--uds"):
        server = socketserver.UnixStreamServer(flag("--uds"), Handler)
    else:
        server = socketserver.TCPServer(("127.0.0.1", int(flag("--port", os.environ.get("PORT", 0)))), Handler)
        if "PORT" not in os.environ:
            say(f"server is listening on http://127.0.0.1:{server.server_address[1]}")
    server.asked = 0
    server.serve_forever()


if __name__ == "__main__":
    main()
