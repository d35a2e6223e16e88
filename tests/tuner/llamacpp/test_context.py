"""The user's command is the floor: what is tuned and exported has the context and the slots that it really gets."""

import contextlib
from dataclasses import replace

import pytest

import tuner
from tests.support import cli, cli_json, setup_for
from tuner import Config, Control, InputError, JobError, Options, open_model
from tuner.engines.asking import as_the_server_takes_it
from tuner.engines.binary import inspect_server
from tuner.engines.loopback import LoopbackServer
from tuner.llamacpp.argv import export_argv, trial_argv
from tuner.records.setup import Survey
from tuner.search.preparation import assemble, prepare

TUNED = Config(ubatch=128, threads=1)
YARN = "--rope-scaling yarn --rope-scale 3 --yarn-orig-ctx {trained}"


@pytest.fixture(scope="module")
def server(real_server):
    return inspect_server(str(real_server))


@pytest.fixture(scope="module")
def trained(sample):
    return open_model(sample).trained_context


def options_for(model, flags, **choices):
    return Options(model=model, command=tuner.read_command(f"llama-server -m {model} {flags}").for_tuning(), **choices)


def set_up(engine, sample, flags, **choices):
    options = as_the_server_takes_it(options_for(sample, flags, **choices), open_model(sample), engine, None)
    return assemble(options, open_model(sample), Survey(setup_for(sample, ()).machine, engine))


def given_to(argv):
    """By a server that is started in full: a conversation's tokens, the slots, and the lines on the whole cache."""
    with contextlib.closing(LoopbackServer()) as running:
        for _ in running.start([*argv, "-lv", "4", "--no-warmup"]):
            pass
        props = running.client.get("/props").json()
        lines = [line.split("llama_context: ")[-1] for line in running.child.log.splitlines()]
    cache = [line for line in lines if line.startswith(("n_ctx  ", "kv_unified"))]
    assert len(cache) == 2
    return props["default_generation_settings"]["n_ctx"], props["total_slots"], cache


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-c 0 -np 2",
        "-np 2 --fit off",
        "-c 1000 --no-kv-unified",
        "-c 2048 -np 3 -kvu",
        "--kv-unified-per-slot 512",
        "-c {twice} " + YARN,
        "-c {twice}",
        "--fit-target 9999999 --fit-ctx 768",
    ],
)
def test_the_export_gets_what_the_command_gets(server, sample, trained, flags):
    flags = flags.format(trained=trained, twice=2 * trained)
    setup = set_up(server, sample, flags)
    theirs = given_to([*server.dialect.start, "-m", str(sample), *flags.split()])
    assert given_to(export_argv(setup, TUNED)) == theirs
    assert setup.workload.slots == theirs[1]
    if "-kvu" not in flags:  # else each of the users fills a share
        assert theirs[0] - 256 < setup.workload.ctx <= theirs[0]
    for config in (Config(), TUNED, setup.yours.config):
        argv = trial_argv(setup, config)
        assert (argv[3:5], "-np" in argv) == (["-c", str(setup.workload.total_ctx)], "-np" in flags)


def test_what_is_given_wins(server, sample):
    def words(flags, **choices):
        return " ".join(export_argv(set_up(server, sample, flags, **choices), Config(threads=1))[3:])

    assert words("--kv-unified-per-slot 256", ctx=1024) == "-c 1024 -t 1"
    assert words("-c 1024", users=1) == "-c 1024 -np 1 -t 1"
    assert words("-c 1024 -np 2", users=3) == "-c 1536 -np 3 -t 1"


def test_the_shell_s_variables_size_a_command_too(server, sample, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "1024")
    monkeypatch.setenv("LLAMA_ARG_N_PARALLEL", "2")
    workload = set_up(server, sample, "-t 1").workload
    assert (workload.ctx, workload.users) == (512, 2)


def test_without_a_server_the_command_must_say(sample, trained):
    embedded = replace(setup_for(sample, ()).engine, kind="embedded")
    assert set_up(embedded, sample, "-c 0").workload.ctx == trained
    assert set_up(embedded, sample, "-t 1", ctx=512).workload.slots == 4
    with pytest.raises(InputError, match="--ctx"):
        set_up(embedded, sample, "--fit-ctx 512")


def test_the_answer_is_kept_and_the_wait_can_be_stopped(server, sample):
    asked = set_up(server, sample, "").options
    gone = replace(server, dialect=replace(server.dialect, program="absent"))
    assert as_the_server_takes_it(asked, open_model(sample), gone, None) == asked
    control = Control()
    control.stop()
    with pytest.raises(JobError, match="Stopped"):
        as_the_server_takes_it(options_for(sample, ""), open_model(sample), server, control)


@pytest.mark.parametrize(
    ("flags", "named", "accepted"),
    [
        ("--spec-type mtp", "--spec-type mtp", "draft-mtp"),
        ("-sm rows", "-sm rows", "layer"),
        ("--pooling average", "--pooling average", "mean"),
        ("-ot exps=GPU7", "-ot exps=GPU7", "CPU"),
        ("--port http", "--port http", "PORT"),
    ],
)
def test_a_value_that_the_server_refuses_is_named(server, sample, flags, named, accepted):
    for options in (options_for(sample, flags), Options(model=sample, fixed_flags=flags.split())):
        with pytest.raises(InputError) as raised:
            as_the_server_takes_it(options, open_model(sample), server, None)
        message = str(raised.value)
        assert named in message and accepted in message.partition("It accepts")[2]
        assert message.isprintable() and "newer" not in message


def test_judging_the_values_writes_no_file(server, sample, tmp_path):
    set_up(server, sample, f"-c 512 --log-file {tmp_path}/log --log-prompts-dir {tmp_path}/prompts --top-k 1")
    assert not (tmp_path / "log").exists() and not (tmp_path / "prompts").exists()


def test_yarn_after_the_dashes_allows_a_longer_context(real_server, sample, trained):
    options = Options(model=sample, server=real_server, fixed_flags=YARN.format(trained=trained).split())
    assert prepare(replace(options, ctx=3 * trained)).workload.ctx == 3 * trained
    with pytest.raises(InputError, match="context cannot be"):
        prepare(replace(options, ctx=4 * trained))


def test_plan_takes_a_command_and_its_flags(real_server, sample, trained, tmp_path):
    flags = f"-c {2 * trained} -ub 128 {YARN.format(trained=trained)}"
    (tmp_path / "start.sh").write_text(f"llama-server -m {sample} {flags} --host 0.0.0.0 --api-key hunter2")
    report = cli_json("plan", "--from-command", tmp_path / "start.sh", "--server", real_server)
    assert (report["ctx"], report["longest_ctx"]) == (2 * trained, 3 * trained)
    assert "-ub 128" in " ".join(report["argv"]) and "0.0.0.0" not in report["argv"]
    options = Options(model=sample, server=real_server, fixed_flags=("-c", "0"))
    assert tuner.plan(options).ctx == trained
    assert cli("plan").returncode == 2
