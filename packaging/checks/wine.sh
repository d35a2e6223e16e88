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
declines() { [ "$(on_wine "$@" || echo $?)" = 2 ]; }
no_window() { ! window; }
end_task() {
  on_wine taskkill /f /im gguf-tuner-window.exe >/dev/null
  eventually no_window
}
own_path=$(printf 'C:\\tools\\number-%s;' {1..90})last # longer than NSIS's strings
on_wine reg add 'HKCU\Environment' /v Path /d "$own_path" /f >/dev/null

say "Installing silently"
mkdir -p "$drive/other/runtime"
declines "$setup" /S '/D=C:\other'
[ -z "$(find "$drive/other" -type f)" ]
on_wine "$setup" /S
[ -e "$shortcut" ]
holds 'HKCU\Environment' "\"$own_path;$windows_folder\\bin\""
holds 'HKCU\Software\Classes\.gguf\OpenWithProgids' GGUFTuner.Model
holds 'HKCU\Software\Classes\GGUFTuner.Model' "$windows_folder\\bin\\gguf-tuner-window.exe"
refute holds 'HKLM\Software\Microsoft\Windows\CurrentVersion\Uninstall' GGUF
patch_wine "$folder/runtime"
[ "$(PYTHONHOME='C:\nowhere' app --version)" = "gguf-tuner $version" ]
on_wine "$folder/runtime/python.exe" "$here/whole.py"

say "Tuning the sample in the window, by way of Open with"
model=$(on_wine "$folder/runtime/python.exe" -X utf8 -c 'import tuner; print(tuner.sample_model())')
on_wine reg copy 'HKCU\Software\Classes\GGUFTuner.Model' 'HKCR\GGUFTuner.Model' /s /f >/dev/null # Windows merges these
on_wine start /progidopen GGUFTuner.Model "$model" &
tune_in_window windows app
no_fault_in "$appdata/Local"
say "While it runs, Setup declines"
declines "$setup" /S
end_task
eventually ended tuner.engines.worker

say "From the Start menu, a llama-server inherits nothing of the app's, shows no console, and dies with the app"
mkdir "$drive/probe"
x86_64-w64-mingw32-gcc "$here/surroundings.c" -o "$drive/probe/llama-server.exe"
WINEPATH='C:\probe' on_wine start /unix "$shortcut" &
eventually grep -x 'console window: .*' "$drive/seen"
grep -qx 'console window: no' "$drive/seen"
grep -qx 'DLL folder: ' "$drive/seen"
refute grep -aE '^(PYTHON|QT_)|\\runtime' "$drive/seen"
running llama-server.exe
end_task
eventually ended llama-server.exe

say "Without a console, an error is shown in a box"
on_wine start /unix "$folder/bin/gguf-tuner-window.exe" --no-such-option &
eventually window
photograph windows-error
end_task

say "Tuning the sample on the embedded engine, from a folder that holds another llama.cpp's DLLs"
mkdir "$drive/llama" && cd "$drive/llama"
x86_64-w64-mingw32-gcc -shared -x c /dev/null -o ggml.dll
tuned embedded app tune "${small[@]}"

say "Running the exported script against a stand-in"
x86_64-w64-mingw32-gcc -municode "$project/tests/tuner/llamacpp/record_arguments.c" -o llama-server.exe
app export "$(reported .session)" --output serve.cmd
WINEPATH='C:\llama' RECORD_FILE='C:\record' RECORD_EXIT_CODE=0 on_wine cmd /d /c serve.cmd
diff <(reported '.argv[1:] | length, .[]') <(tr '\0' '\n' <"$drive/record")

say "Upgrading in place"
cd "$work"
touch "$folder/runtime/from-an-older-version"
on_wine "$setup" /S
[ ! -e "$folder/runtime/from-an-older-version" ]
holds 'HKCU\Environment' "\"$own_path;$windows_folder\\bin\""
patch_wine "$folder/runtime"
app sessions show "$(reported .session)" >/dev/null

say "With Vulkan's loader missing, and then on Mesa's software driver"
WINEDLLOVERRIDES="$WINEDLLOVERRIDES;vulkan-1=d" weights_on Host on_wine "$folder/runtime/python.exe"
on_software_vulkan weights_on 'Host Vulkan0' on_wine "$folder/runtime/python.exe"

say "Uninstalling"
rm "$folder/bin/ucrtbase.dll"
on_wine "$folder/Uninstall.exe" /S
eventually test ! -e "$folder"
[ ! -e "$shortcut" ]
holds 'HKCU\Environment' "\"$own_path\""
refute holds 'HKCU\Software' GGUF
compgen -G "$appdata/Local/gguf-tuner/sessions*" >/dev/null
