# shellcheck shell=bash
# The last commit's tests on Windows Python under Wine, as the workflow's Windows job runs them.
. "$(dirname "$0")/common.sh"
. "$here/wine_prefix.sh"
installed=$cache/bundle-windows/runtime/Lib/site-packages
[ -e "$installed/llama_cpp" ] || fail "There is no Windows engine yet. Run packaging/build-windows."
start_wine

runtime=$drive/python
site=$runtime/Lib/site-packages
source=$drive/gguf-tuner
python=$(environment python-windows win-64)
mkdir -p "$runtime" "$source" "$drive/bin"
cp "$python"/Library/bin/*.dll "$runtime"
cp -r "$python"/{DLLs,Lib,python.exe,*.dll} "$runtime"
rm -rf "$site" "$runtime"/api-ms-*
git -C "$project" archive HEAD | tar -x -C "$source"

say "Installing the libraries"
install() { "$(environment uv)/bin/uv" pip install -q --python "$(environment python-linux)/bin/python" --target "$site" "$@"; }
install --no-deps --python-platform x86_64-pc-windows-msvc --only-binary :all: \
  -r <(grep -vi '^llama-cpp-python' "$source/constraints.txt")
install --no-deps "$source"
cp -r "$installed"/llama_cpp{,_python-*} "$site"
patch_wine "$runtime"
need fonts-dejavu-core
cp /usr/share/fonts/truetype/dejavu/*.ttf "$drive/windows/Fonts"

say "Running the tests"
cd "$source"
read -ra chosen <<<"${TESTS:-}"
unset CI # The virtual PC needs Linux. Without this variable, its tests are skipped.
on_wine "$runtime/python.exe" -m pytest -q -n 2 "${chosen[@]}"
