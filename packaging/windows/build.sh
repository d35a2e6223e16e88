# shellcheck shell=bash disable=SC2154
# Sourced after common.sh.

# make_setup BUNDLE FILE COMPRESSOR: adds the commands to the bundle, and packs it.
make_setup() {
  local bundle=$1 parts size here=$packaging/windows
  parts=$(mktemp -d)
  for size in 16 24 32 48 256; do
    rsvg-convert -w $size "$project/resources/icon.svg" -o "$parts/$size.png"
  done
  icotool -c -o "$parts/icon.ico" "$parts"/??.png --raw "$parts/256.png"
  x86_64-w64-mingw32-windres -I "$parts" -I "$here" -DNUMBERS="${version//./,}" "$here/launcher.rc" "$parts/resources.o"
  local compile=(x86_64-w64-mingw32-gcc -Wall -Werror -O2 -s -municode "$here/launcher.c" "$parts/resources.o")
  "${compile[@]}" -o "$bundle/bin/gguf-tuner.exe"
  "${compile[@]}" -o "$bundle/bin/gguf-tuner-window.exe" -mwindows -DWINDOWED
  cp "$here/user_path.py" "$bundle/runtime"

  say "Packing ${2##*/}"
  LC_ALL=C.UTF-8 makensis -V2 -WX -DBUNDLE="$bundle" -DOUT="$2" -DCOMPRESSOR="$3" -DICON="$parts/icon.ico" \
    -DVERSION="$version" -DSIZE_KB="$(du -sk "$bundle" | cut -f1)" "$here/setup.nsi"
  rm -r "$parts"
}
