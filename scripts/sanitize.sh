#!/bin/sh
# The unit tests and the command's tests under ASan and UBSan, then the store's under ThreadSanitizer.
set -eu
cd "$(dirname "$0")/.."
configure() {
    # shellcheck disable=SC2086
    cmake -S . -B "$1" -G Ninja --log-level=WARNING -DSERVEMEM_TESTS=ON -DSERVEMEM_SANITIZE="$2" ${CMAKE_FLAGS:-}
}

configure build-asan address,undefined
cmake --build build-asan
# A finding must not pass for the command's own exit status 1.
export ASAN_OPTIONS=exitcode=99 UBSAN_OPTIONS=exitcode=99:print_stacktrace=1
ctest --test-dir build-asan --output-on-failure
SERVEMEM_BUILD=build-asan .venv/bin/python -m pytest -q --ignore=tests/engines -m 'not plain_build'

configure build-tsan thread
cmake --build build-tsan --target $(basename -s .c tests/unit/test_store*.c)
# GCC 12's ThreadSanitizer cannot start under the wider address randomisation of newer kernels.
setarch "$(uname -m)" -R ctest --test-dir build-tsan --output-on-failure -R '^test_store'
