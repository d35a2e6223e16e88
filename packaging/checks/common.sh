# shellcheck shell=bash disable=SC2034,SC2154
# What the checks share. Sourced, not run.
. "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

here=$packaging/checks
work=$(mktemp -d)
budget=${BUDGET:-60}
small=(--sample --ctx 512 --prompt-tokens 128 --gen-tokens 32 --budget "$budget" --json)
at_exit=()
unset GGUF_TUNER_HOME WAYLAND_DISPLAY "${!PYTHON@}" "${!QT_@}"

clean_up() {
  local step
  for step in "${at_exit[@]}"; do $step 2>/dev/null || true; done
  rm -rf --one-file-system "$work"
}
set -E
trap clean_up EXIT
name_failure() { [ $BASH_SUBSHELL != 0 ] || echo "Failed: ${BASH_SOURCE[-1]##*/}, line ${BASH_LINENO[-2]}" >&2; }
trap name_failure ERR

# `! COMMAND` would not stop the script.
refute() { if "$@"; then fail "this should not hold: $*"; fi; }

eventually() {
  local deadline=$((SECONDS + 240))
  until "$@" >/dev/null 2>&1; do
    [ $SECONDS -lt $deadline ] || fail "this did not come to hold: $*"
    sleep 2
  done
}

is_small_enough() {
  [ -e "$1" ] || fail "$1 is not built yet."
  local megabytes=$(($(stat -c %s "$1") / 1000000))
  say "${1##*/}: $megabytes MB"
  [ $megabytes -lt 150 ]
}

# tuned ENGINE COMMAND...: runs a tuning, checks its result, and keeps that in $work/report.json.
tuned() {
  "${@:2}" >"$work/report.json" 2>"$work/progress" || fail "$(tail "$work/progress")"
  jq -e --arg kind "$1" '.engine.kind == $kind and .best.pp > 0 and .best.tg > 0 and .proved_tokens > 0' \
    "$work/report.json" >/dev/null || fail "$(cat "$work/report.json")"
  jq -r '"   \(.trials) trials in \(.elapsed_s) s; pp \(.best.pp | round)/s, tg \(.best.tg | round)/s"' "$work/report.json"
}

reported() { jq -r "$1" "$work/report.json"; }

# weights_on DEVICES PYTHON...: the bundle's engine reads and generates, with the weights on these devices.
weights_on() {
  local found
  found=$("${@:2}" "$here/one_trial.py" 2>"$work/engine") || fail "$(tail "$work/engine")"
  [ "$found" = "$1" ] || fail "the weights were on $found, not on $1"
}

# llama.cpp passes over a driver without a GPU, unless it is named.
on_software_vulkan() {
  need libvulkan1 mesa-vulkan-drivers
  VK_ICD_FILENAMES=/usr/share/vulkan/icd.d/lvp_icd.x86_64.json GGML_VK_VISIBLE_DEVICES=0 "$@"
}

start_display() {
  need xvfb xdotool imagemagick fonts-dejavu-core
  # Where there is OpenGL, Wine invents a graphics card, and the app then asks before it tunes for the CPU alone.
  Xvfb -displayfd 3 -screen 0 1400x900x24 -extension GLX -nolisten tcp -noreset 3>"$work/display" 2>/dev/null &
  at_exit+=("kill $!")
  eventually test -s "$work/display"
  DISPLAY=:$(cat "$work/display")
  export DISPLAY
}

no_fault_in() {
  local log=$1/gguf-tuner/gguf-tuner.log
  grep -q ' INFO tuner.engines.process ' "$log" || fail "The log names no child, so it would not show a fault either."
  ! grep -h -A 40 -E '^[-0-9]+ [:,0-9]+ (ERROR|CRITICAL) ' "$log"* || fail "The log holds an unexpected error."
}

window() { xdotool search --onlyvisible --name '^GGUF Tuner$'; }

photograph() {
  mkdir -p "$dist/checks"
  import -window root "$dist/checks/$1.png"
  say "The window is in dist/checks/$1.png"
}

# tune_in_window NAME COMMAND...: presses Tune in the open window, until the command lists a session with trials.
tune_in_window() {
  local name=$1 command=("${@:2}")
  sessions() { "${command[@]}" sessions list --json | jq -e "$1"; }
  press_tune() { xdotool windowfocus "$(window)" sleep 1 key ctrl+Return sleep 3 && sessions '.sessions != []'; }
  eventually window
  eventually press_tune
  has_trials() {
    "${command[@]}" sessions show "$(sessions '.sessions[0].id' | tr -d '"')" --json |
      jq -e '[.trial_list[] | select(.outcome == "ok")] | length >= 2'
  }
  eventually has_trials
  photograph "$name"
}
