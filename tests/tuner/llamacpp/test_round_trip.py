"""Each export, pasted back, reads as the command that it was made from."""

import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import tuner
from tests.support import setup_for
from tests.support.exported_sessions import AWKWARD, session_of
from tuner import Config, InputError
from tuner.core.text import decode
from tuner.llamacpp.flags import last_values, parse
from tuner.llamacpp.pasted import read_command
from tuner.llamacpp.secrets import secret_of
from tuner.llamacpp.shells import SHELLS, command_line, script

PIECES = [*"\"'\\% !^&|<>()[]{}$`#,;=@*~aé模", "“", "\u2019", "%PATH%", "$HOME", "${a}", "$(a)", '\\"', "''", " -c "]
NAMES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)
ROOTS = st.sampled_from(["/m/", "C:\\m\\", "\\\\nas\\m\\"])
VARIABLES = st.sampled_from([{}, {"CUDA_VISIBLE_DEVICES": "1,0", "LLAMA_ARG_THREADS": ""}])
SECRETS = st.sampled_from([(), ("LLAMA_API_KEY",), ("LLAMA_API_KEY", "HF_TOKEN", "LLAMA_ARG_UI_CONFIG")])


@pytest.mark.slow
@pytest.mark.parametrize("shell", SHELLS)
@settings(max_examples=80)
@given(ROOTS, NAMES, NAMES, VARIABLES, SECRETS, st.booleans())
@example("/m/", AWKWARD, '{"a b": "<c> & d"}', {}, (), False)
def test_a_command_for_a_shell_reads_back(shell, root, folder, value, variables, secrets, is_on_path):
    program = "llama-server" if is_on_path else root + folder.replace('"', "") + "/llama-server"
    words = ["-m", f"{root}{folder}.gguf", "-c", "64", "--alias", value, "-ot", r"blk\.(1|2)\.ffn=CPU"]
    argv = [program, *words]
    for text in (
        command_line(argv, shell, variables, secrets),
        decode(script(argv, shell, [value], variables, secrets)),
    ):
        command = read_command(text)
        assert [word for option in command.options if not secret_of(option) for word in option] == words, text
        assert set(filter(None, map(secret_of, command.options))) == set(secrets)
        assert command.env == {name: value for name, value in variables.items() if value}
        assert not (command.undecided or command.unknown), text


@pytest.fixture
def session(sample):
    engine = setup_for(sample, devices=()).engine
    flags = """--top-k 7 --host 0.0.0.0 --port 9123 --api-key hunter2 --chat-template-kwargs '{"a": "b c"}'"""
    return session_of(sample, engine, flags, Config(ubatch=128, batch=128, threads=1), variables="GGML_A=1")


def with_model(session, path, system):
    setup = session.setup
    argv = tuple(path if word == setup.model.path else word for word in session.argv)
    session.result = replace(session.result, argv=argv)
    session.setup = replace(setup, model=replace(setup.model, path=path), machine=replace(setup.machine, system=system))
    return session


@pytest.mark.slow
@pytest.mark.parametrize("form", ["json", "router", "llama-swap", "markdown", "ollama", "llama-cpp-python"])
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(ROOTS, NAMES)
def test_every_other_export_reads_back(session, form, root, name):
    path = root + (name if root == "/m/" else name.replace('"', "")) + ".gguf"  # Windows forbids quotes
    try:
        text = tuner.export_text(with_model(session, path, "Linux" if root == "/m/" else "Windows"), form)
    except InputError:
        return  # the format cannot hold that name, and says so
    command = read_command(text)
    exported, read = last_values(parse(session.argv[1:])), last_values(command.options)
    names = set(exported)
    if form in ("ollama", "llama-cpp-python"):
        names = {"--model", "--ctx-size", "--batch-size", "--ubatch-size", "--threads", "--top-k"}
    elif form == "markdown":  # it leaves out what is private
        names = names - {"--model", "--host", "--port", "--chat-template-kwargs"}
        assert read["--model"].endswith(".gguf")
    else:
        assert read.keys() == {*names, "--api-key"}, text
    assert {name: read.get(name) for name in names} == {name: exported[name] for name in names}, text
    assert (read["--api-key"], command.env) == ("$LLAMA_API_KEY", {"GGML_A": "1"})
    assert not command.undecided


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
def test_the_export_of_a_command_with_a_file_of_variables_needs_a_key(sample):
    engine = setup_for(sample, devices=()).engine
    session = session_of(sample, engine, "--host 0.0.0.0", variables="source /nowhere/keys;")
    ran = subprocess.run(["bash", "-c", tuner.export_text(session, "bash")], capture_output=True, text=True, env={})
    assert ran.returncode != 0
    assert "Set LLAMA_API_KEY first" in ran.stderr
