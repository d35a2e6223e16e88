"""A pasted unit or Compose file comes back with only the tuned flags changed."""

import difflib
import json
import shutil
from dataclasses import replace

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tuner
from app.main import main
from tests.support import CARD, setup_for
from tests.support.exported_sessions import session_for
from tests.support.runs import linux_only
from tuner import Config, InputError, read_command
from tuner.core.paths import data_dir
from tuner.events import Started
from tuner.exports.formats import export_notes
from tuner.llamacpp.argv import export_argv
from tuner.llamacpp.flags import last_values, parse
from tuner.llamacpp.translation import CURRENT_BUILD

pytestmark = linux_only
TUNED = Config(ngl=3, ubatch=128)
ADDRESS = ("--host", "--port", "--api-key")


@pytest.fixture
def tuned(sample, tmp_path):
    """Gives the session of a text in which DIR is a folder that holds models/a.gguf."""
    (tmp_path / "models").mkdir()
    model = shutil.copy(sample, tmp_path / "models" / "a.gguf")
    engine = replace(setup_for(sample, devices=(CARD,)).engine, kind="server", dialect=CURRENT_BUILD)

    def tuned(text, config=TUNED, model=model, **choices):
        command = read_command(text.replace("DIR", str(tmp_path)), str(model)).for_tuning(str(tmp_path))
        return session_for(command, model, engine, config, **choices)

    return tuned


def exported(session, tmp_path):
    """The export, once it is known to read as the tuned command."""
    text = tuner.export_text(session, session.setup.options.command.file.format) + "\n"
    again = read_command(text, session.setup.model.path).for_tuning(str(tmp_path))
    read, wanted = last_values([*again.context_flags, *again.flags]), last_values(parse(session.argv[3:]))
    assert {name: value for name, value in read.items() if name not in ADDRESS} == {
        name: value for name, value in wanted.items() if name not in ADDRESS
    }, text
    assert again.environment == session.environment, text
    return text.replace(str(tmp_path), "DIR")


def with_variable(session):
    fixed = replace(session.setup.fixed, environment=session.environment | {"GGML_NEW": "1"})
    session.setup = replace(session.setup, fixed=fixed)
    return session


def before_and_after(diff):
    """A line that starts with < is only in the pasted file, and one with > only in the export."""
    lines = diff.removeprefix("\n").splitlines(keepends=True)
    return ("".join(line[1:] for line in lines if line[0] != other).replace("~\n", "\n") for other in "><")


UNIT = r"""
 # It serves the whole house: `llama-server -ngl 1` was too slow.
 [Unit]
 Description=100%% llama -t 4
 ~
 [Service]
 User=llm
 ExecStartPre=/bin/sleep 2
 ExecStart=/usr/bin/taskset -c 0-3 /opt/llama-server \
     --model DIR/models/a.gguf \
<    --n-gpu-layers 99 -t 4 -c 512 \
>    --n-gpu-layers 3 -c 512 \
 # the kids' laptops need this
     --host 0.0.0.0 --alias "my -t 4" \
<    -b 256 \
<    -np 1 -ot blk\.\d=CPU
>    -np 1 -ot blk\.\d=CPU \
>    --fit off \
>    -ub 128
 ExecStop=/bin/kill -t 9
 ~
 [Install]
 WantedBy=multi-user.target
"""
COMPOSE = """
 # Модели
 services:
   db:
     image: postgres:16
     command: postgres -c x=1 -t 4
   llm:   # the server
     image: llama.cpp:server-cuda
     volumes: ['./models:/weights:ro']
     ports:
       - "127.0.0.1:9100:8080"
     command:
       - -m
       - /weights/a.gguf
<      - -t  # one for each core
<      - "4"
>      # one for each core
       - "-ngl"
<      - '99'  # all of them
>      - '3'  # all of them
       - -c
       - ${CTX:-512}
       - --host
       - 0.0.0.0 # within the container
>      - --fit
>      - "off"
>      - -ub
>      - "128"
 ~
     restart: always
"""
NEW = "--fit off -ub 128"
IN_A_LIST = '--fit, "off", -ub, "128"'
SERVICE = " services:\n   llm:\n     image: llama.cpp\n     volumes: [./models:/m]\n"
M = "-m /m/a.gguf -c 512"
FILES = {
    "unit": UNIT,
    "compose": COMPOSE,
    "last lines go": rf"""
 [Service]
 ExecStart=/bin/llama-server -m DIR/models/a.gguf -c 512 {NEW} \
<  -ngl 9 \
>  -ngl 3
 ; threads
<  -t 4
 Restart=always
""",
    "a shell in a unit": f"""
 [Service]
<ExecStart=/bin/sh -c 'cd /; exec llama-server -t 4 -m "DIR/models/a.gguf" -c 512 -ngl 9 > log 2>&1'
>ExecStart=/bin/sh -c 'cd /; exec llama-server -m "DIR/models/a.gguf" -c 512 -ngl 3 {NEW} > log 2>&1'
""",
    "variables of a unit": """
 [Service]
<Environment=LLAMA_ARG_THREADS=4
<Environment="ARGS=-b 64 -c 512 --fit on" LLAMA_ARG_N_GPU_LAYERS=9 LLAMA_ARG_N_CPU_FFN=1
>Environment="ARGS=-c 512 --fit off" LLAMA_ARG_N_GPU_LAYERS=3
<ExecStart=/bin/llama-server -m DIR/models/a.gguf $ARGS
>ExecStart=/bin/llama-server -m DIR/models/a.gguf $ARGS -ub 128
""",
    "an override": f"""
 # /etc/systemd/system/llm.service
 [Service]
 ExecStart=/bin/llama-server -m DIR/models/a.gguf -ngl 1
 [Service]
 ExecStart=
<ExecStart=-/bin/llama-server -m DIR/models/a.gguf -c 512 --gpu-layers=9
>ExecStart=-/bin/llama-server -m DIR/models/a.gguf -c 512 --gpu-layers=3 {NEW}
""",
    "docker in a unit": f"""
 [Service]
<ExecStart=/bin/docker run -t -m 9g -e LLAMA_ARG_THREADS=4 -v DIR/models:/m llama.cpp {M} -ngl 9
>ExecStart=/bin/docker run -t -m 9g -v DIR/models:/m llama.cpp {M} -ngl 3 {NEW}
""",
    "quadlet": f"""
 [Container]
 Image=llama.cpp
 Volume=DIR/models:/m:ro
<Exec=-t 4 {M} -ngl 9
>Exec={M} -ngl 3 {NEW}
""",
    "quadlet without a command": f"""
 [Container]
 Image=llama.cpp
<Environment=LLAMA_ARG_MODEL=/m/a.gguf LLAMA_ARG_CTX_SIZE=512 LLAMA_ARG_N_GPU_LAYERS=9
>Environment=LLAMA_ARG_MODEL=/m/a.gguf LLAMA_ARG_CTX_SIZE=512 LLAMA_ARG_N_GPU_LAYERS=3
>Exec={NEW}
""",
    "plain": f"{SERVICE}<    command: -t 4 {M} -ngl 9  # mine\n>    command: {M} -ngl 3 {NEW}  # mine\n",
    "quoted": f"""{SERVICE}<    command: "{M} -a \\"x y\\" -ngl 9 -t 4"
>    command: "{M} -a \\"x y\\" -ngl 3 {NEW}"
""",
    "folded": f"""{SERVICE}     command: >-
       {M}
<      -t 4
<      -ngl ${{NGL:-9}}
>      -ngl 3
>      --fit off
>      -ub 128
     init: true
""",
    "flow": f"""{SERVICE}<    command: [-t, "4", -m, /m/a.gguf, -b, 64, -c, "512", -ngl, "9"]
>    command: [-m, /m/a.gguf, -c, "512", -ngl, "3", {IN_A_LIST}]
""",
    "script": rf"""{SERVICE}     entrypoint: [bash, -c]
     command:
       - |
         llama-server --version
         exec llama-server {M} \
<          -ngl 9 -t 4
>          -ngl 3 \
>          --fit off \
>          -ub 128
         echo -t 4
""",
    "arguments of a script": f"""{SERVICE}<    entrypoint: [sh, -c, 'exec llama-server -ngl 9 "$$@"', sh]
>    entrypoint: [sh, -c, 'exec llama-server -ngl 3 "$$@"', sh]
<    command: {M}
>    command: {M} {NEW}
""",
    "only variables": f"""{SERVICE}     environment:
       LLAMA_ARG_MODEL: /m/a.gguf
<      LLAMA_ARG_THREADS: 4
       LLAMA_ARG_CTX_SIZE: 512
<      LLAMA_ARG_N_GPU_LAYERS: 9  # all
>      LLAMA_ARG_N_GPU_LAYERS: "3"  # all
>    command: [{IN_A_LIST}]
   other:
     image: other
""",
    "the last variable": f"""{SERVICE}<    environment:
<      - LLAMA_ARG_THREADS=4
<    command: {M} -ngl 9
>    command: {M} -ngl 3 {NEW}
""",
    "an anchor that is shared": f"""
 x-base: &base
   image: llama.cpp
   command: -c 512 -ngl 9
 services:
   other:
     <<: *base
     environment: [LLAMA_ARG_MODEL=/m/b.gguf]
   llm:
     <<: *base
     environment: [LLAMA_ARG_MODEL=/m/a.gguf]
>    command: "-c 512 -ngl 3 {NEW}"
""",
    "an anchor of ours": f"""{SERVICE}<    command: &flags {M} -ngl 9
>    command: &flags {M} -ngl 3 {NEW}
   spare:
     image: llama.cpp
<    command: *flags
>    command: "{M} -ngl 9"
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_only_the_tuned_flags_change(tuned, tmp_path, name):
    before, after = before_and_after(FILES[name])
    session = tuned(before)
    assert exported(session, tmp_path) == after
    assert "GGML_NEW" in exported(with_variable(session), tmp_path)
    # If nothing beats the user's command, nothing changes.
    assert exported(tuned(before, config=None), tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unit", "compose", "variables of a unit", "flow", "script", "only variables"])
def test_any_result_reads_back_and_keeps_the_comments(tuned, tmp_path, name):
    before, _ = before_and_after(FILES[name])
    session = tuned(before)
    counts = st.none() | st.integers(1, 4)
    configs = st.builds(Config, ngl=counts, threads=counts, ncffn=counts, flash_attn=st.sampled_from([None, "on"]))

    @settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
    @given(configs)
    def check(config):
        session.result = replace(session.result, config=config, argv=export_argv(session.setup, config))
        text = exported(session, tmp_path)
        assert all(line.partition("#")[2] in text for line in before.splitlines())

    check()


@pytest.mark.slow
@pytest.mark.parametrize(
    "copy",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: f"Here is mine:\n\n```yaml\n{text}```\nWhy is it slow?",
        lambda text: "\ufeff" + text.rstrip("\n"),
    ],
)
@pytest.mark.parametrize("diff", [UNIT, COMPOSE])
def test_a_file_as_people_copy_it_gives_the_same(tuned, tmp_path, diff, copy):
    before, after = before_and_after(diff)
    assert exported(tuned(copy(before)), tmp_path) == after


def test_the_other_format_and_a_few_lines_get_a_new_file(tuned):
    before, _ = before_and_after(UNIT)
    assert "tuned by GGUF Tuner" in tuner.export_text(tuned(before), "compose")
    assert "[Install]" in tuner.export_text(tuned("ExecStart=/bin/llama-server -m a.gguf -c 512"), "systemd")


def test_experts_come_after_the_users_own_rules(tuned, tmp_path):
    unit = "[Service]\nExecStart=/bin/llama-server -m DIR/models/a.gguf -c 512 -ncffn 1 -ot x=CPU\n"
    text = exported(tuned(unit, Config(ncffn=1, ubatch=128)), tmp_path)
    assert text.index("-ot") < text.index("-ncffn") and text.count("-ncffn") == 1


def test_another_model_and_fixed_flags_get_the_containers_paths(tuned, sample, tmp_path):
    before, _ = before_and_after(FILES["plain"])
    other = shutil.copy(sample, tmp_path / "models" / "it's $b.gguf")
    session = tuned(before, model=other, fixed_flags=["--chat-template-kwargs", '{"a":"b c"}'])
    assert read_command(exported(session, tmp_path)).settings["model"] == "/m/it's $b.gguf"
    elsewhere = tuned(before, model=sample)
    assert f"# GGUF Tuner: No volume leads to {sample}" in tuner.export_text(elsewhere, "compose")


def test_flags_in_a_file_of_variables_are_overridden_or_named(tuned, tmp_path):
    (tmp_path / "vars").write_text('ARGS="-ngl 9 -t 4"\n')
    unit = "[Service]\nEnvironmentFile=DIR/vars\nExecStart=/bin/llama-server -m DIR/models/a.gguf -c 512 $ARGS\n"
    session = tuned(unit)
    comment, *lines = tuner.export_text(session, "systemd").splitlines()
    assert lines[-1].endswith("$ARGS --fit off -ngl 3 -ub 128")
    assert "sets -t. Remove it there" in comment and "sets -t." in export_notes(session, "systemd")[0]


def test_a_change_that_would_not_read_back_is_refused(tuned):
    before, _ = before_and_after(FILES["plain"])
    with pytest.raises(InputError, match=r"cannot be changed safely.*set .*-ngl 3.*remove -t"):
        tuner.export_text(tuned(before, fixed_flags=["--alias", "a: b"]), "compose")


WITH_SECRETS = {
    "compose": f"""services:
  llm:
    image: llama.cpp
    volumes: [./models:/m]
    command: [-m, /m/a.gguf, -c, "512", --host, 0.0.0.0, --api-key, hunter1, -ngl, "3", {IN_A_LIST}, -t, "4"]
  db:
    image: postgres
    environment:
      POSTGRES_PASSWORD: hunter 2
""",
    "systemd": f"""[Service]
Environment=HF_TOKEN=hunter2 GGML_A=1
ExecStart=/bin/llama-server -m DIR/models/a.gguf -c 512 --host 0.0.0.0 --api-key "hunter 1" -ngl 3 {NEW} -t 4
""",
}


@pytest.mark.parametrize("form", WITH_SECRETS)
def test_secrets_are_not_stored_and_stay_in_the_file_that_has_them(tuned, tmp_path, form, capsys):
    session = tuned(WITH_SECRETS[form])
    file = tmp_path / "mine"
    original = WITH_SECRETS[form].replace("DIR", str(tmp_path)).replace("\n", "\r\n").encode()
    file.write_bytes(original)
    export = ["export", session.id, "--format", form, "-o", str(file), "--debug"]
    assert main(export) == 2 and file.read_bytes() == original
    for _ in range(2):
        assert main([*export, "--force"]) == 0
        assert file.read_bytes() == original.replace(b" -t 4", b"").replace(b', -t, "4"', b"")
    # It is still the only copy of the secrets, so nothing else may replace it unasked.
    assert main(["export", session.id, "--format", "bash", "-o", str(file)]) == 2
    file.write_bytes(edited := b"# A new comment\r\n" + original)
    assert main([*export, "--force"]) == 2 and file.read_bytes() == edited
    assert "hunter" not in "".join(capsys.readouterr())
    assert not any(b"hunter" in path.read_bytes() for path in data_dir().rglob("*") if path.is_file())


def test_a_compose_file_asks_for_each_secret(tuned, tmp_path):
    text = exported(tuned(WITH_SECRETS["compose"]), tmp_path)
    services = yaml.safe_load(text)["services"]
    assert "${LLAMA_API_KEY:?}" in services["llm"]["command"]
    assert services["db"]["environment"] == {"POSTGRES_PASSWORD": "${POSTGRES_PASSWORD:?}"}
    assert "LLAMA_API_KEY=... and POSTGRES_PASSWORD=..." in text.splitlines()[0]


def test_a_unit_asks_for_each_secret(tuned, tmp_path):
    text = exported(tuned(WITH_SECRETS["systemd"]), tmp_path)
    added = [
        line[2:] for line in difflib.ndiff(WITH_SECRETS["systemd"].splitlines(), text.splitlines()) if line[0] == "+"
    ]
    assert added[1:] == [
        "EnvironmentFile=-%E/llama-server.env",
        """ExecStartPre=/bin/sh -c ': "$${HF_TOKEN:?Set it in llama-server.env}"'""",
        """ExecStartPre=/bin/sh -c ': "$${LLAMA_API_KEY:?Set it in llama-server.env}"'""",
        "Environment=HF_TOKEN= GGML_A=1",
        "ExecStart=/bin/llama-server -m DIR/models/a.gguf -c 512 --host 0.0.0.0 "
        f'--api-key "${{LLAMA_API_KEY}}" -ngl 3 {NEW}',
    ]


def test_a_credential_is_never_given_a_value_that_can_be_guessed(tuned):
    unit = (
        "[Service]\nSetCredential=key:hunter2\nExecStart=/bin/llama-server -m a.gguf -c 512 --api-key-file /run/key\n"
    )
    lines = tuner.export_text(tuned(unit), "systemd").splitlines()
    assert lines[2].startswith("# SetCredential=") and "hunter" not in "".join(lines)


@pytest.mark.parametrize("keep_names", [False, True])
def test_a_session_file_neither_carries_nor_brings_a_pasted_file(tuned, tmp_path, keep_names):
    before, _ = before_and_after(UNIT)
    file = tmp_path / "shared.gguf-session"
    list(tuner.Store().record(event for event in [Started(0, "begun", tuned(before).setup)]))
    assert tuner.Store().load("begun").setup.options.command.file
    tuner.export_session("begun", file, keep_names=keep_names)
    assert "whole house" not in file.read_text() and "User=llm" not in file.read_text()
    imported = tuner.Store().load(tuner.import_session(file))
    assert imported.setup.options.command.file is None

    title, start, *rest = file.read_text().splitlines()
    kind, fields = json.loads(start)
    fields["setup"]["options"]["command"]["file"] = {"format": "systemd", "text": before}
    file.write_text("\n".join([title, json.dumps([kind, fields]), *rest]))
    with pytest.raises(InputError, match="unit or Compose file"):
        tuner.import_session(file)


@pytest.mark.parametrize("form", ["systemd", "compose"])
def test_our_own_export_is_tuned_again_without_its_old_headline(tuned, tmp_path, form):
    first = tuned("llama-server -m a.gguf -c 512 --api-key hunter2", Config(threads=2))
    first.result = replace(first.result, headline="An old headline.")
    second = tuned(tuner.export_text(first, form))
    text = exported(second, tmp_path)
    assert "An old headline" not in text and second.result.headline in text
    assert second.setup.fixed.secrets == ("LLAMA_API_KEY",) and "GGUF Tuner:" not in text
