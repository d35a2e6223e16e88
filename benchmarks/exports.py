"""Tunes a small real model in an awkward folder, and has a real Ollama create and run the exported Modelfile."""

import argparse
import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx

import tuner
from tests.support import wait_for
from tests.support.exported_sessions import AWKWARD
from tuner.engines.loopback import free_port
from tuner.engines.process import Child
from tuner.llamacpp.pasted import read_command

FLAGS = "-c 1024 --temp 0.6 --top-k 7 --min-p 0.02 --seed 5 --no-mmap -ctk q8_0 -ctv q8_0 --api-key unsaved"


def check(model: str, server: str, ollama: str, folder: Path) -> None:
    (folder / f"{AWKWARD} #1;").mkdir()
    copy = shutil.copy(model, folder / f"{AWKWARD} #1;" / "my модель.gguf")
    os.environ["GGUF_TUNER_HOME"] = str(folder / "sessions")
    command = read_command(f"llama-server -m a.gguf {FLAGS}").for_tuning()
    options = tuner.Options(model=str(copy), server=server, command=command, prompt_tokens=64, gen_tokens=8, budget=30)
    started, *_ = tuner.tune(options)
    session, modelfile = tuner.Store().load(started.session), folder / "Modelfile"
    tuner.export_file(session, "ollama", modelfile)
    print(text := modelfile.read_text(encoding="utf-8"))

    address = f"127.0.0.1:{free_port()}"
    settings = dict(word.split("=") for word in text.split("`ollama serve`: ")[1].splitlines()[0].split())
    env = os.environ | settings | {"HOME": str(folder), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    create = [ollama, *text.split("run: ollama ")[1].splitlines()[0].split()]
    child = Child([ollama, "serve"], env)
    with contextlib.ExitStack() as stack:
        stack.callback(child.kill)
        client = stack.enter_context(httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=120))
        wait_for(lambda: "Listening on" in child.log)
        guarded = subprocess.run(create, cwd=folder, env=env, capture_output=True, text=True)
        assert guarded.returncode and "without_a_key" in guarded.stderr, guarded.stderr
        modelfile.write_text("".join(text.splitlines(keepends=True)[:-1]), encoding="utf-8")
        created = subprocess.run(create, cwd=folder, env=env, capture_output=True, text=True)
        assert not created.returncode, created.stderr
        request = {"model": create[2], "prompt": "Paris is", "stream": False, "options": {"num_predict": 8}}
        print("Reply:", client.post("/api/generate", json=request).raise_for_status().json()["response"])
        print(client.post("/api/show", json={"model": create[2]}).json()["parameters"])
    print("Loaded with:", next(line for line in reversed(child.log.splitlines()) if "BatchSize" in line))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a small GGUF file with real weights")
    parser.add_argument("--server", default="llama-server")
    parser.add_argument("--ollama", default="ollama")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        check(asked.model, asked.server, asked.ollama, Path(scratch))
