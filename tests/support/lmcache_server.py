"""LMCache's server, as a peer for bench/connector.py: on loopback, with its disk tier alone, reporting to nobody."""

import contextlib
import json
import os
import socket
import subprocess

from support.valkey import free_port, wait_until

ENV = {"LMCACHE_TRACK_USAGE": "false", "DO_NOT_TRACK": "1", "LMCACHE_MP_TRANSFER_MODE": "engine_driven"}


@contextlib.contextmanager
def lmcache_server(folder, chunk_tokens, log):
    """Yields the flags with which vLLM uses it. vLLM needs ENV too."""
    port = free_port()
    command = ["lmcache", "server", "--host", "127.0.0.1", "--port", port, "--http-port", free_port()]
    command += ["--disable-observability", "--l1-size-gb", 1, "--eviction-policy", "LRU", "--chunk-size", chunk_tokens]
    command += ["--supported-transfer-mode", "engine_driven"]
    command += ["--l2-store-policy", "skip_l1", "--l2-adapter", json.dumps({"type": "fs", "base_path": str(folder)})]
    config = {
        "kv_connector": "LMCacheMPConnector",
        "kv_connector_module_path": "lmcache.integration.vllm.lmcache_mp_connector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {"lmcache.mp.host": "tcp://127.0.0.1", "lmcache.mp.port": port},
    }
    with log.open("wb") as stream:
        process = subprocess.Popen(list(map(str, command)), env=os.environ | ENV, stdout=stream, stderr=stream)

    def listens():
        if process.poll() is not None:
            raise RuntimeError(f"LMCache did not start; its log ends:\n{log.read_text(errors='replace')[-3000:]}")
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    try:
        wait_until(listens, 300)
        yield ["--disable-hybrid-kv-cache-manager", "--kv-transfer-config", config]
    finally:
        process.kill()
        process.wait()
