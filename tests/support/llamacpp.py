"""Starts the real llama-server and reads what it allocated."""

import os
import re
import subprocess
import threading
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
PARTS = {
    "model": "weights_bytes",
    "KV": "kv_pool_bytes",
    "RS": "recurrent_state_bytes",
    "compute": "activations_bytes",
}


@dataclass
class Start:
    log: str
    ready: bool
    resident_bytes: int

    def buffers(self):
        """MiB by (device, part), where a device is a GPU's number or "host"."""
        real = self.log.rpartition("fitting params to free memory took")[2]
        sizes, compute = Counter(), {}
        context = 0
        for line in real.splitlines():
            context += "constructing llama_context" in line
            if found := re.search(r"(\w+) +(model|KV|RS|compute) buffer size = +([\d.]+) MiB", line):
                name, part, mib = found.groups()
                device = int(name[-1]) if name[-1].isdigit() else "host"
                if part == "compute":  # a context may reserve again, and then only the last counts
                    compute[context, device] = float(mib)
                else:
                    sizes[device, PARTS[part]] += float(mib)
        for (_, device), mib in compute.items():
            sizes[device, PARTS["compute"]] += mib
        return sizes

    def number(self, pattern):
        return float(re.findall(pattern, self.log)[-1])


def software_gpus(gpu_mib, folder, build, host_mib=1 << 20):
    """Variables that give the engine GPUs of these sizes: Mesa's software Vulkan device, allocating as CUDA does."""
    drivers = list(folder.parents[1].glob("lavapipe/share/vulkan/icd.d/*.json"))
    assert drivers, "the software Vulkan device is missing; run scripts/setup-llamacpp.sh"
    return {
        "DEVICE_MIB": " ".join(map(str, [host_mib, *gpu_mib])),
        "GGML_VK_VISIBLE_DEVICES": ",".join("0" * len(gpu_mib)),
        "GGML_VK_DISABLE_GRAPH_OPTIMIZE": "1",
        "VK_DRIVER_FILES": str(drivers[0]) if gpu_mib else os.devnull,
        "LD_PRELOAD": str(build / "lib_software_gpus.so"),
    }


def start(folder, *words, env=None, until="server is listening", timeout=300):
    """Runs the server until it has failed, or has printed `until`."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("LLAMA_", "GGML_", "VK_"))}
    variables = inherited | {"VK_DRIVER_FILES": os.devnull} | (env or {})
    line = [folder / "llama-server", "--host", "127.0.0.1", "--port", "0", "--offline", "-lv", "4", *map(str, words)]
    with subprocess.Popen(line, env=variables, stderr=subprocess.PIPE, text=True, errors="replace") as server:
        watchdog = threading.Timer(timeout, server.kill)
        watchdog.start()
        log, ready, resident = [], False, 0
        try:
            for text in server.stderr:
                log.append(text)
                if ready := until in text:
                    found = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())
                    resident = int(found[1]) * 1024 if found else 0
                    break
        finally:
            watchdog.cancel()
            server.kill()
    return Start("".join(log), ready, resident)


def planned_buffers(plan):
    """A plan's figures in the form of Start.buffers."""
    devices = dict(enumerate(plan["devices"])) if plan["gpu"]["name"] != "none" else {}
    sizes = Counter()
    for device, entry in (devices | {"host": plan["host"]}).items():
        for part in PARTS.values():
            sizes[device, part] = entry["breakdown"].get(part, 0) / MIB
    if not devices:
        sizes["host", "activations_bytes"] = plan["memory"]["activations_bytes"] / MIB
    return sizes
