# shellcheck shell=bash
# The .deb, in a minimal Debian root, as an ordinary user with no network.
. "$(dirname "$0")/common.sh"
[ "$(id -u)" = 0 ] || fail "Making a Debian root needs root. Use sudo."
need mmdebstrap iproute2 jq xz-utils
is_small_enough "$deb"
root=$work/root

make_root() { mmdebstrap --quiet --variant=minbase bookworm "$1"; }

# Mounts and processes end with the command.
enter() {
  # shellcheck disable=SC2016
  unshare --mount --pid --fork --kill-child "${isolation[@]}" sh -ec '
    mount -t proc proc "$0/proc"; mount -t sysfs -r sys "$0/sys"; ip link set lo up
    mount --bind /tmp/.X11-unix "$0/tmp/.X11-unix"; mount --bind -r "$1" "$0/opt/llama"
    shift; exec chroot "$0" env -i PATH=/usr/sbin:/usr/bin "$@"' "$root" "$server" "$@"
}
as_root() {
  local isolation=()
  enter DEBIAN_FRONTEND=noninteractive "$@"
}
as_user() {
  local isolation=(--net)
  enter runuser -u user -- env -C /home/user HOME=/home/user LANG=C.UTF-8 DISPLAY="$DISPLAY" "$@"
}

say "Installing it, with no recommended package"
start_display
server=$(environment llama-server)
cp -a "$(cached debian-root "" make_root)" "$root"
mkdir -p "$root"/{opt/llama,tmp/.X11-unix}
cp "$deb" "$here"/{whole,one_trial}.py "$root/tmp"
as_root useradd -m user
as_root apt-get -qq update
as_root apt-get -qq install --no-install-recommends "/tmp/${deb##*/}" >"$work/apt" 2>&1 || fail "$(tail "$work/apt")"
refute as_root sh -c 'command -v python3 || command -v cc || dpkg -s libvulkan1 2>/dev/null'
grep -q 'application/x-gguf:\*.gguf' "$root/usr/share/mime/globs2"
grep -q 'GNU LESSER GENERAL PUBLIC LICENSE' "$root/usr/share/doc/gguf-tuner/copyright"
[ "$(as_user PYTHONHOME=/nowhere gguf-tuner --version)" = "gguf-tuner $version" ]
as_user /usr/lib/gguf-tuner/runtime/bin/python3 /tmp/whole.py

say "Tuning the sample in the window"
as_user gguf-tuner --sample &
window_job=$!
tune_in_window linux as_user gguf-tuner
xdotool windowfocus "$(window)" key ctrl+period sleep 2 key ctrl+q
timeout 120 tail --pid $window_job -f /dev/null
wait $window_job
no_fault_in "$root/home/user/.local/share"

say "Tuning the sample on the embedded engine"
tuned embedded as_user PYTHONHOME=/nowhere gguf-tuner tune "${small[@]}"

say "Tuning it on an outside llama-server, which must get the user's environment and no more"
printf '#!/bin/sh\nenv >>/tmp/seen\nexec /opt/llama/bin/llama-server "$@"\n' | install /dev/stdin "$root/opt/llama-server"
tuned server as_user LD_LIBRARY_PATH=/own gguf-tuner tune --server /opt/llama-server "${small[@]}"
[ "$(reported .verified)" = true ]
[ "$(grep ^LD_ "$root/tmp/seen" | sort -u)" = LD_LIBRARY_PATH=/own ]
refute grep -E '^(PYTHON|QT_)|/usr/lib/gguf-tuner' "$root/tmp/seen"

say "Running the exported script"
as_user gguf-tuner export "$(reported .session)" --output start.sh
# shellcheck disable=SC2016
as_user timeout 120 bash -c './start.sh >/dev/null 2>&1 &
  until (exec 3<>/dev/tcp/127.0.0.1/8080 && printf "GET /health HTTP/1.0\r\n\r\n" >&3 && grep -q "200 OK" <&3) 2>/dev/null
  do kill -0 $! || exit; sleep 1; done'

say "Removing it"
as_root apt-get -qq remove gguf-tuner >/dev/null 2>&1
[ -z "$(find "$root/usr" -ipath '*gguf*')" ]
refute grep gguf "$root/usr/share/mime/globs2"
compgen -G "$root/home/user/.local/share/gguf-tuner/sessions*" >/dev/null

say "Running the archive there, with no installation"
xz -dc "$archive" | as_user tar -x
as_user gguf-tuner/bin/gguf-tuner sessions show "$(reported .session)" >/dev/null
[ "$(as_user gguf-tuner/runtime/bin/python3 /tmp/one_trial.py 2>/dev/null)" = Host ]
