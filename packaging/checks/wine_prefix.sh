# shellcheck shell=bash
# A fresh Windows 10 under Debian's Wine 8. Sourced after common.sh.

start_wine() {
  need wine wine64 gcc-mingw-w64-x86-64-win32
  # Wine's cmd ignores chcp, but reads UTF-8 in a locale that has no older code page. Only the name matters.
  ln -s /usr/lib/locale/C.utf8 "$work/hi_IN.UTF-8"
  export LOCPATH=$work:/usr/lib/locale LC_ALL=hi_IN.UTF-8 WINEPREFIX=$work/wine WINEDEBUG=-all USER="Zoë Smith"
  export WINEDLLOVERRIDES="mscoree=;mshtml=;ucrtbase=n,b;winedbg.exe=d;winemenubuilder.exe=d"
  drive=$WINEPREFIX/drive_c
  mkdir "$WINEPREFIX"
  wineserver --persistent
  at_exit+=("wineserver --kill" "wineserver --wait")
  wine winecfg -v win10 2>/dev/null
}

# patch_wine RUNTIME: supplies what Windows 10 has and Wine lacks. The installed files stay as they are shipped.
patch_wine() {
  local site=$1/Lib/site-packages
  cp "$(environment python-windows win-64)/ucrtbase.dll" "$1"
  cp "$(environment python-windows win-64)/ucrtbase.dll" "$1/../bin"
  cp "$here/sitecustomize.py" "$site"
  # Qt links to Windows' ICU, for text encodings that the app does not use.
  objdump -p "$site/PySide6/Qt6Core.dll" | grep -ioE '\bucnv_\w+' | sort -u | sed 's/.*/void *&(void) { return 0; }/' |
    x86_64-w64-mingw32-gcc -shared -x c - -o "$drive/windows/system32/icuuc.dll"
}

# Python under Wine needs pipes for its standard streams.
on_wine() { : | wine "$@" 2> >(cat >&2) | tr -d '\r'; }
