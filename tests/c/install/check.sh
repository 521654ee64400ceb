#!/usr/bin/env bash
# check.sh CMAKE BUILD COMPILER...: installs the build, then builds and runs examples/c against that alone.
set -euo pipefail
examples=$(realpath "$(dirname "$0")/../../../examples/c")
cmake=$1 build=$2 compiler=("${@:3}")
command -v pkg-config >/dev/null || { echo "skipped: it takes pkg-config"; exit 77; }
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

"$cmake" --install "$build" --component c --prefix "$folder/prefix" >/dev/null
PKG_CONFIG_PATH=$(dirname "$(find "$folder/prefix" -name lowland.pc)")
export PKG_CONFIG_PATH TRITON_CACHE_DIR=$folder/cache LOWLAND_STORE=$folder/socket
read -ra includes <<<"$(pkg-config --cflags lowland)"
read -ra libraries <<<"$(pkg-config --libs lowland)"

expect() { [ "$1" = "$2" ] || { printf 'expected: %s\nfound: %s\n' "$2" "$1"; exit 1; }; }

languages=(c:c11)
if "${compiler[@]}" -x c++ -fsyntax-only /dev/null 2>/dev/null; then languages+=(c++:c++17); fi
for header in prefix/include/lowland/*.h; do
    for language in "${languages[@]}"; do
        "${compiler[@]}" -x "${language%:*}" -std="${language#*:}" -pedantic-errors -fsyntax-only "${includes[@]}" - \
            <<<"#include <lowland/${header##*/}>"
    done
done
symbols=$(nm --extern-only --defined-only --just-symbols "$(pkg-config --variable=libdir lowland)/liblowland.a")
expect "$(grep -v '^ll_\|:$\|^$' <<<"$symbols")" ""

for name in kernel all_reduce store; do
    "${compiler[@]}" "$examples/$name.c" "${includes[@]}" "${libraries[@]}" -o "$name"
done
./kernel >output
expect "$(<output)" "0 3 ... 2997"
./all_reduce >output
expect "$(sort output)" "$(printf 'rank %d: 4 6\n' 0 1 2 3)"
read -r _ < <(exec "$(pkg-config --variable=bindir lowland)/lowland-store" --with-parent --memory 2MiB)
./store >output
expect "$(<output)" "keys and values"
