# shellcheck shell=bash disable=SC2154
# Sourced after common.sh.

# make_deb ROOT FILE LEVEL: adds the command and the desktop's files to the bundle in ROOT/usr/lib, and packs it.
make_deb() {
  local root=$1 bundle=$1/usr/lib/gguf-tuner share=$1/usr/share resources=$project/resources size
  gcc -Wall -Werror -O2 -s "$packaging/linux/launcher.c" -o "$bundle/bin/gguf-tuner"
  mkdir -p "$root"/{DEBIAN,usr/bin} "$share"/{applications,metainfo,mime/packages,doc/gguf-tuner}
  ln -s ../lib/gguf-tuner/bin/gguf-tuner "$root/usr/bin"

  cp "$resources/gguf-tuner.desktop" "$share/applications"
  cp "$resources/gguf-tuner.mime.xml" "$share/mime/packages/gguf-tuner.xml"
  sed "s|</component>|  <releases><release version=\"$version\" date=\"$(date -u +%F)\"/></releases>\n&|" \
    "$resources/$appstream" >"$share/metainfo/$appstream"
  install -Dm644 "$resources/icon.svg" "$share/icons/hicolor/scalable/apps/gguf-tuner.svg"
  for size in 48 128; do
    rsvg-convert -w $size "$resources/icon.svg" |
      install -Dm644 /dev/stdin "$share/icons/hicolor/${size}x$size/apps/gguf-tuner.png"
  done
  cat "$bundle"/{LICENSE,THIRD-PARTY-NOTICES}.txt >"$share/doc/gguf-tuner/copyright"

  sed "s/@VERSION@/$version/; s/@SIZE@/$(du -sk "$root" | cut -f1)/" "$packaging/linux/control" >"$root/DEBIAN/control"
  (cd "$root" && find usr -type f -exec md5sum {} +) >"$root/DEBIAN/md5sums"
  say "Packing ${2##*/}"
  dpkg-deb --root-owner-group -Zxz "-z$3" --build "$root" "$2" >/dev/null
}
