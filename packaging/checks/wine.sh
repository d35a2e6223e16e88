# shellcheck shell=bash
# Setup.exe under Wine, for a user whose name has a space and an accent.
. "$(dirname "$0")/common.sh"
. "$here/wine_prefix.sh"
need jq procps
is_small_enough "$setup"
start_display
start_wine

appdata=$drive/users/$USER/AppData
folder="$appdata/Local/Programs/GGUF Tuner"
shortcut="$appdata/Roaming/Microsoft/Windows/Start Menu/Programs/GGUF Tuner.lnk"
windows_folder="C:\\users\\$USER\\AppData\\Local\\Programs\\GGUF Tuner"
app() { on_wine "$folder/bin/gguf-tuner.exe" "$@"; }
registry() { # as text, which Wine's `reg query` would mangle
  on_wine reg export "$1" 'C:\key.reg' /y >/dev/null 2>&1 && iconv -f utf-16 "$drive/key.reg" | tr -d '\r' | sed 's/\\\\/\\/g'
}
holds() { registry "$1" | grep -F -- "$2" >/dev/null; }
own_path=$(printf 'C:\\tools\\number-%s;' {1..90})last # longer than NSIS's strings
on_wine reg add 'HKCU\Environment' /v Path /d "$own_path" /f >/dev/null

say "Installing silently"
mkdir -p "$drive/other/runtime"
refute on_wine "$setup" /S '/D=C:\other'
[ "$(ls -R "$drive/other" | wc -w)" = 3 ]
on_wine "$setup" /S
[ -e "$shortcut" ]
holds 'HKCU\Environment' "\"$own_path;$windows_folder\\bin\""
holds 'HKCU\Software\Classes\.gguf\OpenWithProgids' GGUFTuner.Model
holds 'HKCU\Software\Classes\GGUFTuner.Model' "$windows_folder\\bin\\gguf-tuner-window.exe"
refute holds 'HKLM\Software\Microsoft\Windows\CurrentVersion\Uninstall' GGUF
patch_wine "$folder/runtime"
[ "$(PYTHONHOME='C:\nowhere' app --version)" = "gguf-tuner $version" ]
on_wine "$folder/runtime/python.exe" "$here/whole.py"

say "Tuning the sample in the window"
on_wine "$folder/bin/gguf-tuner-window.exe" --sample &
tune_in_window windows app
refute test -s "$appdata/Local/gguf-tuner/window.log"
say "While it runs, Setup declines"
refute on_wine "$setup" /S
on_wine taskkill /f /im gguf-tuner-window.exe >/dev/null

say "The window's llama-server inherits nothing of the app's, shows no console, and dies with the app"
mkdir "$drive/probe"
x86_64-w64-mingw32-gcc "$here/surroundings.c" -o "$drive/probe/llama-server.exe"
WINEPATH='C:\probe' on_wine "$folder/bin/gguf-tuner-window.exe" &
eventually grep -x 'console window: .*' "$drive/seen"
grep -qx 'console window: no' "$drive/seen"
grep -qx 'DLL folder: ' "$drive/seen"
refute grep -aE '^(PYTHON|QT_)|\\runtime' "$drive/seen"
children() { on_wine tasklist | grep -E 'llama-server|python'; }
children >/dev/null
on_wine taskkill /f /im gguf-tuner-window.exe >/dev/null
no_children() { ! children; }
eventually no_children

say "Tuning the sample on the embedded engine, from a folder that holds another llama.cpp's DLLs"
mkdir "$drive/llama" && cd "$drive/llama"
x86_64-w64-mingw32-gcc -shared -x c /dev/null -o ggml.dll
tuned embedded app tune "${small[@]}"

say "Running the exported script against a stand-in"
x86_64-w64-mingw32-gcc -municode "$project/tests/commands/record_arguments.c" -o llama-server.exe
app export "$(reported .session)" --output start.cmd
WINEPATH='C:\llama' RECORD_FILE='C:\record' RECORD_EXIT_CODE=0 on_wine cmd /d /c start.cmd
diff <(reported '.argv[1:] | length, .[]') <(tr '\0' '\n' <"$drive/record")

say "Upgrading in place"
touch "$folder/runtime/from-an-older-version"
on_wine "$setup" /S
[ ! -e "$folder/runtime/from-an-older-version" ]
holds 'HKCU\Environment' "\"$own_path;$windows_folder\\bin\""
patch_wine "$folder/runtime"
app sessions show "$(reported .session)" >/dev/null

say "Uninstalling"
rm "$folder/bin/ucrtbase.dll"
on_wine "$folder/Uninstall.exe" /S
eventually test ! -e "$folder"
[ ! -e "$shortcut" ]
holds 'HKCU\Environment' "\"$own_path\""
refute holds 'HKCU\Software' GGUF
compgen -G "$appdata/Local/gguf-tuner/sessions*" >/dev/null
