#!/bin/sh
# Starts vLLM with prefixes kept on disk across restarts. servemem must be installed beside vLLM.
#
#     serve_with_store.sh /var/cache/kv 20GiB Qwen/Qwen3-8B --max-model-len 32k
set -eu
if [ $# -lt 3 ]; then
    echo "usage: $0 FOLDER SIZE MODEL [vLLM's flags]" >&2
    exit 2
fi

json_text() {
    printf '"%s"' "$(printf '%s' "$1" | sed 's/["\\]/\\&/g')"
}

folder=$(json_text "$1") size=$(json_text "$2")
shift 2
exec vllm serve "$@" --kv-transfer-config '{
    "kv_connector": "ServememConnector",
    "kv_connector_module_path": "servemem.connector",
    "kv_role": "kv_both",
    "kv_connector_extra_config": {"path": '"$folder"', "disk_bytes": '"$size"'}
}'
