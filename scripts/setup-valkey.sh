#!/bin/sh
# Install the Valkey server that the store's tests and benchmarks talk to, from conda-forge.
# Prints the folder that holds valkey-server and valkey-cli. A second run changes nothing.
set -eu

prefix=${SERVEMEM_ENGINES:-$HOME/.cache/servemem-engines}/valkey
# Written last, so that an interrupted installation is made again.
stamp=$prefix/.servemem-complete

if [ ! -e "$stamp" ] || [ ! -x "$prefix/bin/valkey-server" ]; then
    if ! command -v micromamba >/dev/null 2>&1; then
        echo "setup-valkey: micromamba is not on PATH; install it (see the Mamba project's manual) and run this again" >&2
        exit 2
    fi
    rm -rf "$prefix"
    mkdir -p "$(dirname "$prefix")"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge 'valkey-server>=8' >&2
    "$prefix/bin/valkey-server" --version >&2
    : >"$stamp"
fi
echo "$prefix/bin"
