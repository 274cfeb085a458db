#!/bin/sh
# Install the llama.cpp build that the engine tests hold plans against: conda-forge's CPU build of b9222.
# Prints the folder that holds llama-server. A second run changes nothing.
set -eu

build=9222
prefix=${SERVEMEM_ENGINES:-$HOME/.cache/servemem-engines}/llamacpp
# Written last, so that an interrupted installation is made again.
stamp=$prefix/.servemem-b$build

if [ ! -e "$stamp" ] || [ ! -x "$prefix/bin/llama-server" ]; then
    if ! command -v micromamba >/dev/null 2>&1; then
        echo "setup-llamacpp: micromamba is not on PATH; install it (see the Mamba project's manual) and run this again" >&2
        exit 2
    fi
    rm -rf "$prefix"
    mkdir -p "$(dirname "$prefix")"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        "llama.cpp=$build=cpu*" >&2
    "$prefix/bin/llama-server" --version >&2
    : >"$stamp"
fi
echo "$prefix/bin"
