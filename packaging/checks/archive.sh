# shellcheck shell=bash
# The archive, unpacked anywhere: on Vulkan, and on other processors than this one.
. "$(dirname "$0")/common.sh"
need jq libvulkan1 mesa-vulkan-drivers qemu-user xz-utils
is_small_enough "$archive"

mkdir "$work/José's files"
tar -xf "$archive" -C "$work/José's files"
bundle="$work/José's files/gguf-tuner"
app=$bundle/bin/gguf-tuner
python=$bundle/runtime/bin/python3
export GGUF_TUNER_HOME=$work/home

devices() { "$python" -c 'from tuner import survey; print(*(each.name for each in survey("embedded").engine.devices))'; }

say "Vulkan's loader with no driver"
[ "$(VK_ICD_FILENAMES=/nowhere devices)" = "" ]

say "Tuning on Mesa's software Vulkan driver"
( # llama.cpp passes over a driver without a GPU, unless it is named
  export VK_ICD_FILENAMES=/usr/share/vulkan/icd.d/lvp_icd.x86_64.json GGML_VK_VISIBLE_DEVICES=0
  [ "$(devices)" = Vulkan0 ]
  tuned embedded "$app" tune --engine embedded "${small[@]}" --ctx 256 --prompt-tokens 32 --gen-tokens 8 \
    --budget $((3 * ${BUDGET:-60})) -- -ngl 99
  "$app" sessions show "$(reported .session)" --json |
    jq -e 'any(.trial_list[]; .outcome == "ok" and .buffers.Vulkan0.weights_mib > 0)' >/dev/null
)

# From here on Python is emulated, in the worker too.
mv "$python" "$python.real"
cat >"$python" <<'END'
#!/bin/sh
exec qemu-x86_64 -cpu "$CPU" -0 "$0" "$0.real" "$@"
END
chmod +x "$python"

say "Haswell, the oldest processor with AVX2, reads and generates"
CPU=Haswell "$python" - 2>"$work/emulated" <<'END' || fail "$(tail "$work/emulated")"
from tuner import sample_model
from tuner.engines import libllama, worker

libllama.start()
engine, trial = worker.Worker(lambda *progress: None), (str(sample_model()), 64, 1, {"threads": 1})
engine.load_weights(*trial)
engine.open_context(*trial)
assert engine.read(0, 8)[0] == 8 and engine.generate(8, 2, 60)[0] == 2
END

# refuses TEXT COMMAND...
refuses() {
  local code=0
  "${@:2}" >/dev/null 2>"$work/refusal" || code=$?
  if [ $code != 1 ] || ! grep "$1" "$work/refusal"; then fail "exit code $code: $(tail "$work/refusal")"; fi
}
say "Older processors are told so"
refuses 'lacks AVX2' env CPU=Nehalem "$app" tune --engine embedded "${small[@]}"
refuses 'lacks SSE4.2' qemu-x86_64 -cpu Penryn "$app" --version
