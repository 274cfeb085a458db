"""A real `vllm serve` on loopback."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

START_TIMEOUT_S = 900
_LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    """Starts at once and in the background, so that several can start together. `wait` for it before asking."""

    def __init__(self, model, flags, env, log, command=("vllm", "serve")):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.log = Path(log)
        self._address = f"http://127.0.0.1:{port}"
        words = [json.dumps(flag) if isinstance(flag, dict) else str(flag) for flag in flags]
        with self.log.open("wb") as stream:
            self._process = subprocess.Popen(
                [*command, str(model), "--host", "127.0.0.1", "--port", str(port), *words],
                env=env,
                stdout=stream,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self.stop()

    def wait(self):
        deadline = time.monotonic() + START_TIMEOUT_S
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                self._ask("/health")
                return self
            time.sleep(0.2)
        raise RuntimeError(f"vLLM did not start; its log ends:\n{self.log.read_text(errors='replace')[-3000:]}")

    def complete(self, prompt, max_tokens=8, **fields):
        """The greedy tokens, the prompt tokens that came from a cache, and the time."""
        body = {"prompt": prompt, "max_tokens": max_tokens, "temperature": 0, "ignore_eos": True}
        started = time.perf_counter()
        reply = json.loads(self._ask("/v1/completions", body | {"return_token_ids": True} | fields))
        return {
            "seconds": time.perf_counter() - started,
            "tokens": reply["choices"][0]["token_ids"],
            # Needs --enable-prompt-tokens-details.
            "cached": (reply["usage"].get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
        }

    def counter(self, name):
        (value,) = re.findall(rf"^{re.escape(name)}_total{{.*}} (\S+)$", self._ask("/metrics"), re.MULTILINE)
        return float(value)

    def stop(self):
        """As a service manager would: a signal to the first process, then the end of any that remain."""
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(60)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _ask(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self._address + path, data, {"Content-Type": "application/json"})
        with _LOCAL.open(request, timeout=START_TIMEOUT_S) as reply:
            return reply.read().decode()
