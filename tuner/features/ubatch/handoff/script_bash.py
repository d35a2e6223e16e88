"""The text of the handoff script for bash."""

BASH = r"""#!/usr/bin/env bash
# Reads a prompt under one llama-server command, and generates under another. Needs curl.
# @ABOUT@
# Usage: SCRIPT [PROMPT-FILE | -] [REPLIES] [MOST-TOKENS]. With RAW=1, no chat template is applied.
set -euo pipefail
@COMMANDS@

fail() { echo "$*" >&2; exit 1; }
file=${1:--} replies=${2:-1} most=${3:--1}
[[ $replies =~ ^[1-9][0-9]*$ && $most =~ ^(-1|[1-9][0-9]*)$ ]] || fail "REPLIES and MOST-TOKENS must be whole numbers."
[[ $file == - || ( -r $file && ! -d $file ) ]] || fail "$file cannot be read. Name a text file."
command -v curl >/dev/null || fail "This script needs curl. Install it."
[[ $file == - ]] || exec <"$file"

# The saved slot holds the prompt, so its folder is private, and goes however the script ends.
umask 077
folder=$(mktemp -d) server=
stop() {
  [[ -z $server ]] || { kill "$server" && wait "$server"; } 2>/dev/null || true
  server=
}
trap 'stop; rm -rf "$folder"' EXIT
unset "${!LLAMA_ARG_@}"  # they would set flags unseen
key=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
printf 'header = "Authorization: Bearer %s"\n' "$key" >"$folder/curl"
ask() { curl -q -s --noproxy '*' -K "$folder/curl" -w '%{http_code}' -o "$folder/answer" "$@" || true; }

start() {
  for _ in 1 2 3; do
    port=$((20000 + RANDOM % 12000))
    : >"$folder/log"
    LLAMA_API_KEY=$key "$@" --host 127.0.0.1 --port "$port" --slot-save-path "$folder" >>"$folder/log" 2>&1 </dev/null &
    server=$!
    while kill -0 "$server" 2>/dev/null; do
      # Another program may have the port, so wait until this one says that it listens.
      grep -q listening "$folder/log" && [[ $(ask -m 2 "http://127.0.0.1:$port/health") == 200 ]] && return
      sleep 0.1
    done
    server=
    grep -q "couldn't bind" "$folder/log" || break
  done
  fail "llama-server did not start: $(tail -n 5 "$folder/log")"
}

post() {  # the body goes through a pipe, where other users cannot list it
  : >"$folder/answer"
  status=$(printf %s "$2" | ask -H 'Content-Type: application/json' --data-binary @- "http://127.0.0.1:$port$1")
  answer=$(<"$folder/answer")
  [[ $status == 200 ]] || fail "llama-server answered $1 with $status ${answer:0:200}"
}

export LC_ALL=C
cat >"$folder/text"
case $(od -An -N2 -tx1 "$folder/text" | tr -d ' ') in
  fffe | feff) encoding=UTF-16 ;;
  *) iconv -f UTF-8 -t UTF-16 "$folder/text" >/dev/null 2>&1 && encoding=UTF-8 || encoding=CP1252 ;;
esac
# As a JSON string. Line ends become \001 meanwhile, so that sed sees a single line.
[[ ${RAW:-} == 1 ]] && trim= || trim=$'s/[ \t\001]*$//'
text=$(iconv -c -f $encoding -t UTF-8 "$folder/text" | tr -d '\000-\010\013\014\016-\037' | tr '\n' '\001' |
  sed -e $'s/^\xef\xbb\xbf//; s/\r\001/\001/g; s/\r/\001/g' -e "$trim" -e 's/[\\"]/\\&/g' \
    -e $'s/\t/\\\\t/g; s/\001/\\\\n/g')
[[ -n $text ]] || fail "The prompt is empty. Give some text."

echo "Reading the prompt." >&2
start "${reader[@]}"
quoted="\"$text\"}"
if [[ ${RAW:-} != 1 ]]; then
  post /apply-template "{\"messages\":[{\"role\":\"user\",\"content\":$quoted]}"
  quoted=${answer#*:}
fi
post /tokenize "{\"add_special\":true,\"content\":$quoted"
tokens=${answer#*[}
tokens=${tokens%]*}
count=$(printf %s "$tokens," | tr -cd , | wc -c)
# All but the last token: the writer then only adds to the cache, which suits recurrent models too.
post /completion "{\"prompt\":[${tokens%,*}],\"n_predict\":1,\"id_slot\":0,\"cache_prompt\":true}"
post '/slots/0?action=save' '{"filename":"prompt"}'
stop

echo "Restarting to generate." >&2
start "${writer[@]}"
content='"content":"(([^"\]|\\.)*)"' unread='"prompt_n":([0-9]+)'
for ((number = 1; number <= replies; number++)); do
  post '/slots/0?action=restore' '{"filename":"prompt"}'
  post /completion "{\"prompt\":[$tokens],\"n_predict\":$most,\"id_slot\":0,\"cache_prompt\":true}"
  if [[ $answer =~ $unread ]]; then
    reused=$((count - BASH_REMATCH[1]))  # the same as cache_n, which older builds leave out
    echo "Reply $number reused $reused of $((count)) prompt tokens." >&2
    ((reused >= count / 2)) || echo "The prompt was read again, so this handoff gains nothing." >&2
  fi
  [[ $answer =~ $content ]] || fail "llama-server sent no reply."
  printf '%b\n\n' "${BASH_REMATCH[1]//\\\"/\"}" | tr -d '\000-\010\013-\037'
done
"""
