"""An entry for llama-swap's config.yaml."""

import json
import shlex
import subprocess

from tuner.exports.tuned import KEY, LOOPBACK, Tuned, flags_of, refuse

_ADDRESS = ("--host", "--port", "--reuse-port")
_IN_THE_WAY = ("--api-prefix", "--ssl-key-file", "--ssl-cert-file")  # llama-swap speaks plain HTTP to /health
_ITS_PORT = "8080"


def write(tuned: Tuned) -> tuple[list[str], list[str]]:
    secrets, values, notes = tuned.setup.fixed.secrets, tuned.values, []
    lines_of_words = [tuned.start, *tuned.without(_ADDRESS + _IN_THE_WAY)]
    for words in lines_of_words:
        refuse(words, r"\$\{[\w.-]+\}", "llama-swap cannot pass on")
    quote = _for_windows if tuned.setup.machine.system == "Windows" else shlex.quote
    command = [*(" ".join(map(quote, words)) for words in lines_of_words), f"--host {LOOPBACK} --port ${{PORT}}"]

    if address := tuned.only(_ADDRESS):
        notes.append(f"{flags_of(address)}: llama-swap is what listens, where its --listen says.")
    if in_the_way := tuned.only(_IN_THE_WAY):
        notes.append(f"{flags_of(in_the_way)}: llama-swap could not reach the server. It has TLS flags of its own.")
    if tuned.unset_variables:
        notes.append(f"Unsetting {', '.join(tuned.unset_variables)}: do that where llama-swap starts.")
    host = values.get("--host", LOOPBACK).split(",")[0]
    listen = f"{f'[{host}]' if ':' in host else host}:{values.get('--port', _ITS_PORT)}"
    steps = [f"Save as config.yaml, or add it to yours, and start: llama-swap --listen {quote(listen)}"]
    if secrets:
        steps.append(f"llama-swap does not load this until its environment has {' and '.join(secrets)}.")

    # The key guards both: llama-swap refuses an empty one, and the entry stays safe if it is copied alone.
    lines = ["apiKeys:", f'  - "${{env.{KEY}}}"'] if KEY in secrets else []
    lines += ["models:", f"  {json.dumps(tuned.model_id, ensure_ascii=False)}:", "    cmd: |"]
    lines += [*(f"      {line}" for line in command), f'    proxy: "http://{LOOPBACK}:${{PORT}}"']
    if variables := tuned.set_variables | {name: f"${{env.{name}}}" for name in secrets}:
        lines += ["    env:", *(f"      - {json.dumps(f'{name}={value}')}" for name, value in variables.items())]
    # Some versions look for ${...} in the whole text, and refuse a name that they do not know.
    comments = [comment.replace("${", "$ {") for comment in tuned.heading(*steps, notes=notes)]
    return [*comments, *lines], notes


def _for_windows(word: str) -> str:
    quoted = subprocess.list2cmdline([word])
    # At the end of a line, a bare backslash would join it to the next.
    return subprocess.list2cmdline([f" {word}"]).replace(" ", "", 1) if quoted.endswith("\\") else quoted
