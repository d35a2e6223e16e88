"""The log file: what is in it, what never is, and that it breaks nothing."""

import json
import logging
import os
import random
import string
import subprocess
import sys
from pathlib import Path

import pytest

from app.cli import arguments
from app.main import main
from tests.support.runs import linux_only
from tuner.core import logs
from tuner.core.logs import command_for_log, log_path, logging_to_file
from tuner.engines.process import Child

LOG = logging.getLogger("tuner.test")
SECRET = "Zq81xT0pLm44vvKe"


def run_child(code, *words, environment=None):
    child = Child([sys.executable, "-c", code, *words], environment)
    child.wait(60)
    child.kill()
    return child


def test_a_childs_command_exit_and_last_lines_are_logged_once():
    with logging_to_file():
        child = run_child("[print('line', n) for n in range(100)]; exit(3)", "--ctx", environment={"GGML_A": "1"})
        child.kill()
        Child([sys.executable, "-c", "input()"], interactive=True).kill()
    text = log_path().read_text()
    assert f"Child {child.pid} started: GGML_A=1 " in text and "exit(3)' --ctx\n" in text
    assert text.count(f"Child {child.pid} ended with exit code 3") == 1 and "was stopped" in text
    assert "\n    line 80\n" in text and "\n    line 99\n" in text and "line 79" not in text
    assert sys.platform == "win32" or log_path().stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "environment"),
    [
        (["--api-key", SECRET], {}),
        ([f"--api_key=other,{SECRET}"], {}),
        (["-hft", SECRET], {}),
        (["--mcp-servers-json", json.dumps({"env": SECRET})], {}),
        (["--system-prompt", f"Say {SECRET}"], {}),
        (["--model-url", f"https://me:{SECRET}@example.com/a.gguf"], {}),
        (["--model-url", f"https://example.com/a.gguf?signature={SECRET}"], {}),
        ([], {"LLAMA_API_KEY": SECRET}),
        ([], {"LLAMA_ARG_CONNECT_CODE": SECRET}),
    ],
)
def test_a_childs_secrets_stay_out_even_if_it_prints_them(capsys, words, environment):
    code = f"import os, sys; print('got', *sys.argv[1:], *map(os.environ.get, {list(environment)}))"
    with logging_to_file(debug=True):
        child = run_child(code, *words, environment=environment)
    assert SECRET in child.log
    for text in (log_path().read_text(), capsys.readouterr().err):
        assert "\n    got " in text and "****" in text and SECRET not in text


def test_a_secret_flags_value_is_hidden_whatever_it_holds():
    source = random.Random(0)
    for _ in range(200):
        value = "".join(source.choices(string.printable, k=source.randint(1, 12)))
        assert command_for_log(["server", "--hf-token", value], {}) == "server --hf-token ****"
        assert command_for_log([f"--api-key={value}", "-c", "1"], {"A_KEY": value}) == "A_KEY=**** --api-key=**** -c 1"


@pytest.mark.parametrize("message", ["Authorization: Bearer {}", "run with HF_TOKEN={}", "api_keys: ****{}", "{}-ours"])
def test_an_unexpected_error_is_logged_without_secrets(monkeypatch, message):
    monkeypatch.setenv("MY_TOKEN", f"{SECRET}-ours")
    with pytest.raises(ValueError), logging_to_file():
        raise ValueError(message.format(SECRET))
    text = log_path().read_text()
    assert " ERROR " in text and "ValueError" in text and SECRET not in text


def test_a_trials_random_key_stays_out(sample, real_server, monkeypatch):
    from tuner.engines import loopback

    monkeypatch.setattr(loopback.secrets, "token_hex", lambda _: SECRET)
    with logging_to_file(debug=True):
        server = loopback.LoopbackServer()
        list(server.start([str(real_server), "-m", str(sample), "-c", "256"]))
        server.close()
    text = log_path().read_text()
    assert "LLAMA_API_KEY=****" in text and "listening" in text and SECRET[-4:] not in text


@pytest.mark.slow
def test_processes_that_log_at_once_lose_nothing_as_the_file_rotates(home):
    code = """if True:
        import logging, sys
        from tuner.core import logs
        logs.LOG_BYTES, logs._LOCK_SECONDS = 40_000, 60
        with logs.logging_to_file():
            sys.stdin.read()
            for number in range(300):
                logging.getLogger("tuner.test").info("%s-%d", sys.argv[1], number)
    """
    writers = [subprocess.Popen([sys.executable, "-c", code, name], stdin=subprocess.PIPE) for name in "abc"]
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait(120) for writer in writers] == [0, 0, 0]
    lines = [line for name in ("gguf-tuner.log.1", "gguf-tuner.log") for line in (home / name).read_text().splitlines()]
    assert sorted(line.split()[-1] for line in lines) == sorted(f"{name}-{n}" for name in "abc" for n in range(300))


def test_the_log_keeps_one_older_file(home, monkeypatch):
    monkeypatch.setattr(logs, "LOG_BYTES", 1000)
    with logging_to_file():
        for number in range(100):
            LOG.info("record %d", number)
    sizes = {path.name: path.stat().st_size for path in home.glob("*.log*")}
    assert sizes.keys() == {"gguf-tuner.log", "gguf-tuner.log.1"} and max(sizes.values()) < 1100
    assert log_path().read_text().endswith("record 99\n")


def test_a_file_that_cannot_be_renamed_keeps_its_records(home, monkeypatch):
    monkeypatch.setattr(logs, "LOG_BYTES", 1)
    (home / "gguf-tuner.log.1" / "in the way").mkdir(parents=True)
    with logging_to_file():
        LOG.info("first")
        LOG.info("second")
    assert len(log_path().read_text().splitlines()) == 2


def forbid_growing_files():
    import resource  # Windows has none

    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("fault", ["full", "read-only", "not a folder"])
def test_a_log_that_cannot_be_written_breaks_no_command(home, fault):
    if fault == "not a folder":
        home.write_text("")
    elif fault == "read-only":
        home.mkdir(mode=0o500)
    as_anyone = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []  # root writes regardless
    done = subprocess.run(
        [*as_anyone, sys.executable, "-B", "-m", "app.main", "doctor", "--json"],
        capture_output=True,
        text=True,
        preexec_fn=forbid_growing_files if fault == "full" else None,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "version" in json.loads(done.stdout)["engines"][-1]
    assert not (log_path().exists() and log_path().read_text())


@pytest.mark.slow
def test_the_library_sets_up_no_logging_and_writes_no_log():
    code = """if True:
        import logging, tuner
        tuner.survey("embedded")
        loggers = [logging.getLogger(name) for name in ("", "tuner", "tuner.engines.process")]
        assert [(each.handlers, each.getEffectiveLevel()) for each in loggers] == [([], logging.WARNING)] * 3
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert not log_path().exists()


@pytest.mark.slow
def test_doctor_names_the_log_and_debug_shows_it(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("GGUF_TUNER_HOME", str(tmp_path / "data"))
    assert main(["doctor"]) == 0
    output, errors = capsys.readouterr()
    assert "log: " in output and f"data{os.sep}gguf-tuner.log\n" in output and errors == ""
    assert "tuner.engines.worker" in log_path().read_text() and " DEBUG " not in log_path().read_text()

    assert main(["doctor", "--json", "--debug"]) == 0
    output, errors = capsys.readouterr()
    assert json.loads(output)["data"]["log"].endswith(f"data{os.sep}gguf-tuner.log")
    assert "tuner.engines.worker" in errors and " DEBUG " in log_path().read_text()


def test_a_warning_reaches_the_terminal_without_debug(capsys):
    with logging_to_file():
        LOG.warning("Still waiting.")
    assert capsys.readouterr().err == "Still waiting.\n"


@pytest.mark.parametrize("words", ["--debug", "--debug doctor", "sessions --debug list", "sessions list --debug"])
def test_debug_may_stand_anywhere(words):
    assert arguments.parse(words.split()).debug


@pytest.mark.parametrize("command", arguments._COMMANDS)
def test_every_command_has_debug(capsys, command):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert "--debug" in capsys.readouterr().out


@linux_only
def test_the_installers_check_fails_on_an_error_and_on_no_log(tmp_path, monkeypatch):
    script = (Path(__file__).parents[3] / "packaging/checks/common.sh").read_text()
    function = script[script.index("no_fault_in() {") :].partition("\n}")[0] + "\n}"
    monkeypatch.setenv("GGUF_TUNER_HOME", str(tmp_path / "gguf-tuner"))

    def passes():
        check = f'fail() {{ exit 1; }}\n{function}\nno_fault_in "$0"'
        return subprocess.run(["bash", "-c", check, tmp_path], capture_output=True).returncode == 0

    assert not passes()
    with logging_to_file():
        run_child("print('2026-01-01 10:00:00,000 ERROR of the child')")
        assert passes()
        LOG.error("Unexpected error")
        assert not passes()
