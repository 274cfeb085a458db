#!/bin/sh
# Fails a deployment that will not start, before a GPU is rented. Give it the GPU and the line that you deploy:
#
#     ci_gate.sh h100 vllm serve Qwen/Qwen3-32B --max-model-len 16k
set -u
gpu=$1
shift
servemem plan --gpu "$gpu" -- "$@"
status=$?
[ $status -ne 1 ] || echo "This deployment would not start on $gpu." >&2
exit $status
