#!/bin/sh
# Install the llama.cpp build that the engine tests hold plans against: conda-forge's CPU build of b9222.
# Prints the folder that holds llama-server. A second run changes nothing.
set -eu

engines=${SERVEMEM_ENGINES:-$HOME/.cache/servemem-engines}

# usage: install FOLDER PACKAGE STAMP. The stamp is written last, so that an interrupted installation is made again.
install() {
    [ ! -e "$engines/$1/$3" ] || return 0
    if ! command -v micromamba >/dev/null 2>&1; then
        echo "setup-llamacpp: micromamba is not on PATH; install it (see the Mamba project's manual) and run this again" >&2
        exit 2
    fi
    rm -rf "${engines:?}/$1"
    mkdir -p "$engines"
    micromamba create --yes --quiet --prefix "$engines/$1" --override-channels --channel conda-forge "$2" >&2
    : >"$engines/$1/$3"
}

install llamacpp 'llama.cpp=9222=cpu*' .servemem-b9222
# Mesa's software Vulkan device stands in for GPUs. It has a folder of its own, so that only the tests that ask for it
# load it: a driver that the engine finds adds to its resident memory.
install lavapipe 'mesa-lavapipe>=26.1' .servemem
"$engines/llamacpp/bin/llama-server" --version >&2
echo "$engines/llamacpp/bin"
