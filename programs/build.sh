#!/bin/sh
# Compiles each C file given, or else kv and coin, to a module beside it. Needs clang and lld 19.
#
# The committed kv.wasm and coin.wasm are part of the dev network's ChainId. Another compiler
# gives other bytes, which the tests notice.
set -eu
here=$(dirname "$0")
[ $# -gt 0 ] || set -- "$here/kv.c" "$here/coin.c"
for source; do
    # A small stack keeps the memory to one page, which every call pays for.
    "${CLANG:-clang-19}" --target=wasm32 -std=c17 -O2 -Wall -Wextra -Werror -mbulk-memory \
        -ffreestanding -nostdlib -I "$here" \
        -Wl,--no-entry,--strip-all,--compress-relocations,--stack-first,-z,stack-size=8192 \
        -o "${source%.c}.wasm" "$source"
    chmod -x "${source%.c}.wasm"
done
