# shellcheck shell=bash
# A fresh Windows 10 under Debian's Wine 8. Sourced after common.sh.

# Wine's cmd ignores chcp, but reads UTF-8 in a locale that has no older code page. Only the name matters.
wine() { env LOCPATH="$work" LC_ALL=hi_IN.UTF-8 wine "$@"; }

start_wine() {
  need wine wine64 gcc-mingw-w64-x86-64-win32
  ln -sfn /usr/lib/locale/C.utf8 "$work/hi_IN.UTF-8"
  export WINEPREFIX=$work/wine WINEDEBUG=-all USER="Zoë Smith"
  export WINEDLLOVERRIDES="mscoree=;mshtml=;ucrtbase,mscms=n,b;winedbg.exe=d;winemenubuilder.exe=d"
  drive=$WINEPREFIX/drive_c
  mkdir -p "$WINEPREFIX"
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
  stub icuuc.dll "$site/PySide6/Qt6Core.dll"                    # text encodings
  stub mscms.dll "$site/PySide6/plugins/platforms/qwindows.dll" # colour profiles
}

# stub NAME LIBRARY: a system DLL in which all that the library calls returns nothing.
stub() {
  objdump -p "$2" | sed -n "/DLL Name: $1/,/^\$/p" | awk 'NF == 3 && $2 ~ /^[0-9]+$/ { print "void *" $3 "() { return 0; }" }' |
    x86_64-w64-mingw32-gcc -shared -x c - -o "$drive/windows/system32/$1"
}

# running PATTERN: whether such a process belongs to this prefix. Wine's tasklist is a stub.
running() {
  local id
  for id in $(pgrep -f "$1"); do grep -qszxF "WINEPREFIX=$WINEPREFIX" "/proc/$id/environ" && return; done
  false
}
ended() { ! running "$1"; }

# Python under Wine needs pipes for its standard streams.
on_wine() { : | wine "$@" 2> >(cat >&2) | tr -d '\r'; }
