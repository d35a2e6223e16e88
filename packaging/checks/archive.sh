# shellcheck shell=bash
# The archive, unpacked anywhere: on Vulkan, and on other processors than this one.
. "$(dirname "$0")/common.sh"
need jq libvulkan1 qemu-user xz-utils
is_small_enough "$archive"

mkdir "$work/José's files"
tar -xf "$archive" -C "$work/José's files"
bundle="$work/José's files/gguf-tuner"
app=$bundle/bin/gguf-tuner
python=$bundle/runtime/bin/python3
export GGUF_TUNER_HOME=$work/home

say "Vulkan's loader with no driver"
VK_ICD_FILENAMES=none weights_on Host "$python"

say "Tuning on Mesa's software Vulkan driver"
on_software_vulkan tuned embedded "$app" tune --engine embedded "${small[@]}" --ctx 256 --prompt-tokens 32 --gen-tokens 8 \
  --budget $((2 * budget)) -- -ngl 99
"$app" sessions show "$(reported .session)" --json |
  jq -e 'any(.trial_list[]; .outcome == "ok" and .buffers.Vulkan0.weights_mib > 0)' >/dev/null

# From here on Python is emulated, in the worker too.
unset OPENBLAS_CORETYPE # it would overrule what NumPy finds
ulimit -c 0
mv "$python" "$python.real"
cat >"$python" <<'END'
#!/bin/sh
exec qemu-x86_64 -cpu "$CPU" -0 "$0" "$0.real" "$@"
END
chmod +x "$python"

say "Haswell, the oldest processor with AVX2, reads and generates"
CPU=Haswell weights_on Host "$python"

# refuses TEXT COMMAND...
refuses() {
  local code=0
  "${@:2}" >/dev/null 2>"$work/refusal" || code=$?
  if [ $code != 1 ] || ! grep "$1" "$work/refusal"; then fail "exit code $code: $(tail "$work/refusal")"; fi
}
say "Older processors are told so"
refuses 'lacks AVX2' env CPU=Nehalem "$app" tune --engine embedded "${small[@]}"
refuses 'lacks SSE4.2' qemu-x86_64 -cpu Penryn "$app" --version
