"""A handoff as a script that needs neither Python nor GGUF Tuner."""

import json
import subprocess
from pathlib import Path
from typing import Literal

from tuner.core.errors import InputError, JobError
from tuner.core.files import save
from tuner.core.paths import AnyPath, user_path
from tuner.features.ubatch.handoff.records import Handoff
from tuner.features.ubatch.handoff.wording import answer
from tuner.llamacpp.shells import SCRIPT_SUFFIX, bash, command_line, native_shell, powershell

ScriptShell = Literal["bash", "powershell"]


def export_handoff(found: Handoff, path: AnyPath, *, force: bool = False) -> None:
    """Write a script that hands off any prompt between the two commands. It holds nothing of the measured prompt.

    Args:
        found: The last item from hand_off().
        path: The script's name. It is for bash if that ends in .sh, for PowerShell if it ends in .ps1, and otherwise
            for this system's shell.
        force: Whether to replace a file that GGUF Tuner did not write, as for export_file().

    Raises:
        InputError: The path cannot become a script.
        JobError: The prompt was not reused, so the script would gain nothing.
    """
    path = user_path(path)
    if found.verdict == "not_reused":
        raise JobError("No script was written, as it would read the prompt twice. Use `gguf-tuner export` instead.")
    if shell_for(path) == "bash":
        script = _filled_in(_BASH_TEMPLATE, found, _bash_commands(found))
        save(script.encode(), path, force=force, executable=True)
    else:
        script = _filled_in(_POWERSHELL_TEMPLATE, found, _powershell_commands(found))
        save(script.replace("\n", "\r\n").encode(), path, force=force)


def usual_shell() -> ScriptShell:
    """Return the shell in which scripts are written on this system."""
    return "bash" if native_shell() == "bash" else "powershell"


def shell_for(path: Path) -> ScriptShell:
    """Return the shell that the path's ending calls for. Raises InputError if the path cannot become a script."""
    suffix = path.suffix.lower()
    if suffix in (".cmd", ".bat"):
        raise InputError("cmd cannot talk to a server. End the script's name in .ps1 for PowerShell, or .sh for bash.")
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise InputError(f"{path} cannot be written. Name a file in a folder that exists.")
    if suffix == SCRIPT_SUFFIX["bash"]:
        return "bash"
    if suffix == SCRIPT_SUFFIX["powershell"]:
        return "powershell"
    return usual_shell()


def _filled_in(template: str, found: Handoff, command_lines: list[str]) -> str:
    about = f"Made by GGUF Tuner, and measured with {found.prompt_tokens:,} prompt tokens. {answer(found)[0]}"
    # The commands go in last, since a path in them may hold anything, even the other placeholder.
    return template.replace("@ABOUT@", about).replace("@COMMANDS@", "\n".join(command_lines))


def _bash_commands(found: Handoff) -> list[str]:
    return [
        *bash.variable_statements(found.environment),
        f"reader=({command_line(found.reader.argv, 'bash')})",
        f"writer=({command_line(found.writer.argv, 'bash')})",
    ]


def _powershell_commands(found: Handoff) -> list[str]:
    # JSON in ASCII is plain text to every PowerShell, whatever the words hold. .NET splits them as Windows does.
    commands = {
        "program": found.reader.argv[0],
        "reader": subprocess.list2cmdline(found.reader.argv[1:]),
        "writer": subprocess.list2cmdline(found.writer.argv[1:]),
    }
    return [
        *powershell.variable_statements(found.environment),
        f"$commands = @'\n{json.dumps(commands, indent=2)}\n'@ | ConvertFrom-Json",
    ]


_BASH_TEMPLATE = r"""#!/usr/bin/env bash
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

# This keeps to what Windows PowerShell 5.1 has.
_POWERSHELL_TEMPLATE = r"""# Reads a prompt under one llama-server command, and generates under another.
# @ABOUT@
# Usage: powershell -ExecutionPolicy Bypass -File SCRIPT [PROMPT-FILE] [REPLIES] [MOST-TOKENS] [-Raw]
# Without a file it reads standard input. With -Raw, no chat template is applied.
param([string]$PromptFile, [ValidateRange(1, 1000)][int]$Replies = 1, [int]$MostTokens = -1, [switch]$Raw)
$ErrorActionPreference = 'Stop'
@COMMANDS@

Add-Type -AssemblyName System.Net.Http
$key, $server, $port = [Guid]::NewGuid().ToString('N'), $null, 0
$http = [Net.Http.HttpClient]::new([Net.Http.HttpClientHandler]@{ UseProxy = $false })
$http.Timeout = [Threading.Timeout]::InfiniteTimeSpan
$http.DefaultRequestHeaders.Add('Authorization', "Bearer $key")
# The saved slot holds the prompt, so its folder is private, and goes however the script ends.
$folder = Join-Path ([IO.Path]::GetTempPath()) ('handoff-' + [Guid]::NewGuid().ToString('N'))

function Say($text) { [Console]::Error.WriteLine($text) }

function Stop-Server {
    if ($script:server -and -not $script:server.HasExited) { $script:server.Kill(); $script:server.WaitForExit() }
}

function Start-Server($words) {
    foreach ($try in 1..3) {
        $script:port = Get-Random -Minimum 20000 -Maximum 32000
        $words_here = "$words --host 127.0.0.1 --port $script:port --slot-save-path `"$folder`""
        $info = [Diagnostics.ProcessStartInfo]::new($commands.program, $words_here)
        $info.UseShellExecute = $false
        $info.RedirectStandardInput = $info.RedirectStandardOutput = $info.RedirectStandardError = $true
        # They would set flags unseen.
        @($info.Environment.Keys) -like 'LLAMA_ARG_*' | ForEach-Object { [void]$info.Environment.Remove($_) }
        $info.Environment['LLAMA_API_KEY'] = $key
        $script:server, $kept = [Diagnostics.Process]::Start($info), [IO.MemoryStream]::new()
        [void]$script:server.StandardOutput.BaseStream.CopyToAsync([IO.Stream]::Null)
        $copying = $script:server.StandardError.BaseStream.CopyToAsync($kept)
        while (-not $script:server.WaitForExit(100)) {
            # Another program may have the port, so wait until this one says that it listens.
            if (-not [Text.Encoding]::UTF8.GetString($kept.ToArray()).Contains('listening')) { continue }
            $health = $http.GetAsync("http://127.0.0.1:$script:port/health")
            try { if ($health.Wait(2000) -and $health.Result.IsSuccessStatusCode) { return } } catch { }
        }
        [void]$copying.Wait(2000)
        $log = [Text.Encoding]::UTF8.GetString($kept.ToArray())
        if (-not $log.Contains("couldn't bind")) { break }
    }
    throw "llama-server did not start: $(($log -split "`n" | Select-Object -Last 6) -join "`n")"
}

function Send($path, $body) {
    $json = ConvertTo-Json $body -Depth 4 -Compress
    $content = [Net.Http.StringContent]::new($json, [Text.Encoding]::UTF8, 'application/json')
    $asking = $http.PostAsync("http://127.0.0.1:$script:port$path", $content)
    while (-not $asking.Wait(200)) { }  # in short waits, so that Ctrl+C is heard
    $answer = [Text.Encoding]::UTF8.GetString($asking.Result.Content.ReadAsByteArrayAsync().Result)
    if (-not $asking.Result.IsSuccessStatusCode) { throw "llama-server answered $path with $answer" }
    ConvertFrom-Json $answer
}

try {
    $bytes = [IO.MemoryStream]::new()
    if ($PromptFile -and $PromptFile -ne '-') {
        $bytes = [IO.MemoryStream]::new([IO.File]::ReadAllBytes((Convert-Path -LiteralPath $PromptFile)))
    } else {
        [Console]::OpenStandardInput().CopyTo($bytes)
    }
    $bytes.Position = 0
    try {
        $text = [IO.StreamReader]::new($bytes, [Text.UTF8Encoding]::new($false, $true), $true).ReadToEnd()
    } catch {
        $text = [Text.Encoding]::GetEncoding(1252).GetString($bytes.ToArray())
    }
    $text = $text -replace '\r\n?', "`n" -replace '[\x00-\x08\x0b-\x1f]'
    if (-not $Raw) { $text = $text.TrimEnd() }
    if (-not $text.Trim()) { throw 'The prompt is empty. Give some text.' }
    [void][IO.Directory]::CreateDirectory($folder)
    if ($IsLinux -or $IsMacOS) { chmod 700 $folder }  # on Windows, the temporary folder is the user's own

    Say 'Reading the prompt.'
    Start-Server $commands.reader
    if (-not $Raw) { $text = (Send '/apply-template' @{ messages = @(@{ role = 'user'; content = $text }) }).prompt }
    [int[]]$tokens = (Send '/tokenize' @{ content = $text; add_special = $true }).tokens
    # All but the last token: the writer then only adds to the cache, which suits recurrent models too.
    [int[]]$first = $tokens[0..($tokens.Count - 2)]
    [void](Send '/completion' @{ prompt = $first; n_predict = 1; id_slot = 0; cache_prompt = $true })
    [void](Send '/slots/0?action=save' @{ filename = 'prompt' })
    Stop-Server

    Say 'Restarting to generate.'
    Start-Server $commands.writer
    foreach ($number in 1..$Replies) {
        [void](Send '/slots/0?action=restore' @{ filename = 'prompt' })
        $reply = Send '/completion' @{ prompt = $tokens; n_predict = $MostTokens; id_slot = 0; cache_prompt = $true }
        $reused = $tokens.Count - $reply.timings.prompt_n
        Say "Reply $number reused $reused of $($tokens.Count) prompt tokens."
        if ($reused -lt $tokens.Count / 2) { Say 'The prompt was read again, so this handoff gains nothing.' }
        ($reply.content -replace '[\x00-\x08\x0b-\x1f]') + "`n"
    }
} catch {
    Say $_.Exception.GetBaseException().Message
    exit 1
} finally {
    Stop-Server
    if ([IO.Directory]::Exists($folder)) { [IO.Directory]::Delete($folder, $true) }
}
"""
