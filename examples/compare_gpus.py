"""How many requests each of a few GPUs holds, and the smallest set-up for eight: compare_gpus.py [MODEL]"""

import sys

import servemem

model = sys.argv[1] if len(sys.argv) > 1 else "Qwen/Qwen3-8B"

for gpu in ("RTX 4080", "L40S", "H100", "H200"):
    plan = servemem.plan(model, gpu=gpu, max_model_len=32768)
    verdict = plan.refusal.message if plan.refusal else f"{plan.kv.max_concurrency:.1f} requests"
    print(f"{plan.gpu.name:12} {verdict}")

for setup in servemem.fit(model, max_model_len=32768, concurrency=8).setups[:1]:
    print(f"\nFor eight at once, {setup.gpu.count} x {setup.gpu.name}:\n{setup.command_line}")
