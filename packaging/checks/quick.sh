# shellcheck shell=bash
# Lints the recipes, and packs both installers round a stand-in for the bundle. No engine is compiled.
. "$(dirname "$0")/common.sh"
. "$packaging/linux/build.sh"
. "$packaging/windows/build.sh"
need appstream desktop-file-utils gcc gcc-mingw-w64-x86-64-win32 icoutils librsvg2-bin nsis

say "Linting the workflow and the scripts"
PATH=$(environment linters)/bin:$PATH
cd "$project"
actionlint .github/workflows/*.yml
shellcheck --exclude SC1091,SC2154,SC2164,SC2329 packaging/{build-*,check,*.sh,*/*.sh} benchmarks/hardware_check/{pack,run,try_pack}

stand_in() {
  mkdir -p "$1"/{bin,runtime/bin}
  touch "$1"/{LICENSE,THIRD-PARTY-NOTICES}.txt
  printf '#!/bin/sh\nprintf "[%%s]" "$@"\n' | install /dev/stdin "$1/runtime/bin/python3"
}

stand_in "$work/linux/usr/lib/gguf-tuner"
make_deb "$work/linux" "$work/test.deb" 0
dpkg-deb -x "$work/test.deb" "$work/unpacked"
[ "$(dpkg-deb -f "$work/test.deb" Version)" = "$version" ]
[ "$("$work/unpacked/usr/bin/gguf-tuner" 'a b' '')" = '[-m][gguf_tuner_start][a b][]' ]
desktop-file-validate "$work/unpacked/usr/share/applications/gguf-tuner.desktop"
appstreamcli validate-tree --no-net "$work/unpacked" >"$work/appstream" || fail "$(cat "$work/appstream")"

stand_in "$work/windows"
make_setup "$work/windows" "$work/test.exe" zlib
grep -qa 'requestedExecutionLevel level="asInvoker"' "$work/test.exe"
objdump -p "$work/windows/bin/gguf-tuner-window.exe" | grep 'Subsystem.*Windows GUI' >/dev/null
objdump -p "$work/windows/bin/gguf-tuner.exe" | grep 'Subsystem.*Windows CUI' >/dev/null
