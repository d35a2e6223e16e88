"""Reading under one command and generating under another, on a real llama-server."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

import tuner
from app.main import main
from tests.support import faulty_server, is_alive, setup_for
from tests.support.handoffs import saved_session
from tests.support.simulation import Simulation
from tuner import Control, InputError, JobError
from tuner.core.logs import log_path, logging_to_file
from tuner.engines import process
from tuner.features.ubatch.analysis import replay_for_prompt
from tuner.features.ubatch.handoff.choosing import Candidates
from tuner.features.ubatch.handoff.records import Command, Handoff, HandoffOptions, Reply, Round
from tuner.features.ubatch.handoff.running import hand_off
from tuner.features.ubatch.handoff.script import export_handoff
from tuner.features.ubatch.handoff.wording import answer

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the faulty servers are shell scripts")
PROMPT = 'bad "cat" \\n $(touch x) `dog`\n\tcafé 模型 %s @COMMANDS@'
ONCE = HandoffOptions(prompt=PROMPT, gen_tokens=8, rounds=1)


@pytest.fixture
def session(sample, real_server):
    return saved_session(sample, real_server)


def servers_left(model):
    return [child for child in psutil.Process().children(True) if is_alive(child) and str(model) in child.cmdline()]


def test_the_command_hands_off_and_its_scripts_give_the_same_reply(sample, real_server, home, tmp_path, capsys):
    folder = tmp_path / "it's a $folder @ABOUT@"
    folder.mkdir()
    model, scratch = folder / "m.gguf", tmp_path / "scratch"
    model.symlink_to(sample)
    session = saved_session(model, real_server)
    prompt, script = tmp_path / "prompt.txt", tmp_path / "run.sh"
    prompt.write_bytes(f"{PROMPT}\rend \n\n".replace("\n", "\r\n").encode("utf-16"))
    words = ["handoff", session.id, str(prompt), "--gen-tokens", "8", "--replies", "2", "--rounds", "2"]
    assert main([*words, "--export", str(script), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    count, (first, second) = report["prompt_tokens"], report["replies"]
    assert (report["reused"], report["cache_n"], len(report["rounds"])) == (True, count - 1, 2)
    assert (report["verdict"], report["pays_from_tokens"]) == ("no_trade", None)
    assert first["text"] == second["text"] and len(first["text"].split()) == first["tokens"] == 8
    assert not list(home.glob("private-*")) and not servers_left(model) and "café" not in script.read_text()

    launchers = [[script]]
    if pwsh := shutil.which("pwsh"):
        commands = {side: Command(tuner.Config(), tuple(report[side]["argv"])) for side in ("reader", "writer")}
        export_handoff(replace(made_up(), **commands), tmp_path / "run.ps1")
        launchers.append([pwsh, "-NoProfile", "-File", tmp_path / "run.ps1"])
    scratch.mkdir()
    for launcher in launchers:
        env = os.environ | {"TMPDIR": str(scratch), "LLAMA_ARG_PORT": "nonsense"}
        done = subprocess.run([*launcher, prompt, "2", "8"], env=env, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stdout) == (0, f"{first['text']}\n\n" * 2), done.stderr
        assert f"Reply 2 reused {count - 1} of {count} prompt tokens." in done.stderr
        assert not [path for path in scratch.iterdir() if path.is_dir()]


def test_the_slot_is_private_and_goes_when_stopped(session, sample, home):
    control, seen = Control(), []
    with pytest.raises(JobError, match="stopped"):
        for item in hand_off(session, ONCE, control):
            if item.text.startswith("Restarting"):
                (folder,) = home.glob("private-*")
                seen = [folder.stat().st_mode & 0o777, *(path.name for path in folder.iterdir())]
                control.stop()
    assert seen == [0o700, "prompt"]
    assert not list(home.glob("private-*")) and not servers_left(sample)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ('set -- "$@" -ctk f32', "refused to carry the slot over"),
        # Another first token, so that the slot restores but suits no prompt.
        ('printf \'\\7\' | dd of="$(ls "$GGUF_TUNER_HOME"/*/prompt)" bs=1 seek=24 conv=notrunc', "took only 0 of"),
    ],
)
def test_a_prompt_that_is_not_reused_is_told_and_still_answered(session, real_server, tmp_path, fault, cause):
    server = faulty_server(tmp_path, real_server, f"if [ $n = 2 ]; then {fault}; fi")
    *told, found = hand_off(session, replace(ONCE, server=str(server)))
    assert (found.verdict, found.cache_n, found.pays_from_tokens) == ("not_reused", 0, None)
    assert cause in answer(found)[1]
    assert [item.tokens for item in told if isinstance(item, Reply)] == [8]
    with pytest.raises(JobError, match="No script"):
        export_handoff(found, tmp_path / "run.sh")


def test_the_prompt_stays_out_of_the_log_though_the_server_prints_it(session, real_server, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "_LOGGED_LINES_WITH_DEBUG", 4000)
    printed = tmp_path / "printed.txt"
    server = faulty_server(tmp_path, real_server, f'set -- "$@" --verbose --log-file "{printed}"')
    with logging_to_file(debug=True):
        *_, found = hand_off(session, replace(ONCE, server=str(server)))
    reply, logged = found.replies[0].text, log_path().read_text()
    assert "touch" in printed.read_text(errors="replace") and "--slot-save-path" in logged
    assert "touch" not in logged and reply not in logged


def test_bad_input_is_refused_before_a_server_starts(session, real_server, tmp_path):
    server = str(faulty_server(tmp_path, real_server, ""))
    for changes, cause in (
        ({"prompt": " \n"}, "empty"),
        ({"prompt": "x" * 20_000}, "leaves no room"),
        ({"prompt_tokens": 5}, "either a prompt"),
        ({"prompt": None, "prompt_tokens": 250}, "2 to 240"),
        ({"replies": 0}, "replies cannot be 0"),
    ):
        with pytest.raises(InputError, match=cause):
            next(hand_off(session, replace(ONCE, server=server, **changes)))
    with pytest.raises(InputError, match=r"imported, and would run .*--temp 0( with 'OMP_\S+')?\. Add --accept"):
        next(hand_off(replace(session, imported=True), replace(ONCE, server=server)))
    assert main(["handoff", session.id, "--server", server, "--export", str(tmp_path / "run.cmd")]) == 2
    assert not (tmp_path / "starts").exists()
    with pytest.raises(InputError, match="tokens leaves no room"):
        list(hand_off(replace(session, imported=True), replace(ONCE, prompt="x" * 300, accept=True)))


def made_up(reader=None, writer=None):
    reader, writer = (Command(config or tuner.Config(), ()) for config in (reader, writer))
    return Handoff(
        session="", reader=reader, writer=writer, ctx=2048, prompt_tokens=1900, prompt_seconds=100, slot_mib=1,
        cache_n=1899, verdict="no_trade",
    )  # fmt: skip


@pytest.fixture
def candidates(rig):
    setup = setup_for(rig.MODELS_DIR / "qwen3-30b-a3b.gguf", ctx=16384, prompt_tokens=8000, gen_tokens=300)
    simulation = Simulation(setup)
    for ubatch in (128, 512):
        simulation.run(simulation.fullest(ubatch=ubatch))
    return Candidates(*replay_for_prompt(simulation.confirm(simulation.fullest(ubatch=4096, batch=4096)), None))


def test_a_writer_that_does_not_fit_gives_way_to_a_roomier_one(candidates):
    first = candidates.best("tg")
    assert candidates.rule_out(first)
    second = candidates.best("tg")
    assert second.ncmoe > first.ncmoe or second.ubatch < first.ubatch


def test_the_switch_pays_once_faster_tokens_have_made_up_for_it(candidates):
    found = made_up(candidates.best("pp"), candidates.best("tg"))
    assert found.reader.config.ubatch > found.writer.config.ubatch

    def judged(switch, *writer_speeds):
        return candidates.judge(found, [Round(20, 0, switch, 0, 0, speed) for speed in writer_speeds])

    paying = judged(0.5, 25, 25, 25)
    assert (paying.verdict, paying.pays_from_tokens.value) == ("pays", pytest.approx(0.5 / (1 / 20 - 1 / 25), abs=1))
    assert paying.pays_from_tokens.low < paying.pays_from_tokens.value < paying.pays_from_tokens.high
    for never, verdict in ((judged(0.5, 19, 23, 21), "within_noise"), (judged(99999, 25, 25, 25), "short_prompt")):
        assert (never.verdict, never.pays_from_tokens) == (verdict, None)
        assert "never pays" in answer(never)[0]
