"""The unit and the Compose file that we write. benchmarks/configs.py has other programs check them."""

import subprocess
from dataclasses import replace

import pytest
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import tuner
from tests.support import CARD, setup_for
from tests.support.exported_sessions import AWKWARD, SMALL, comments_of, session_of
from tests.support.runs import linux_only
from tuner import InputError, read_command
from tuner.exports.formats import format_of
from tuner.llamacpp.flags import last_values, parse
from tuner.models.sample import write_sample
from tuner.records.engine_info import Device

pytestmark = linux_only
FORMATS = ["systemd", "compose"]
PIECES = [*"\"'\\% !&|<>()[]{}$`#,;:=@*~aé模\n\t\xa0", "“", "%h", "$HOME", "${a}", "$$", "\\n", " -c ", "-t ", "\\\n"]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)


@pytest.fixture
def engine(sample):
    return setup_for(sample, devices=()).engine


def service_of(session):
    return yaml.safe_load(tuner.export_text(session, "compose"))["services"]["llama-server"]


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMATS)
def test_any_command_reads_back(sample, engine, form):
    session = session_of(sample, engine, "--api-key hunter2", variables="GGML_A=1")

    @settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
    @given(TEXTS, TEXTS)
    @example(AWKWARD, ";")
    def check(name, value):
        path = f"/m/{name}.gguf"
        words = ["-m", path, "-c", "64", "--alias", value, "-ot", r"blk\.\d+=CPU", "--host", "0.0.0.0", "--port", "91"]
        words += ["--lora-scaled", "/a/x.gguf:0.5,/b/x.gguf:2", "--log-file", "/logs/llama.log"]
        session.result = replace(session.result, argv=("llama-server", *words))
        session.setup = replace(session.setup, model=replace(session.setup.model, path=path, name=name))
        text = tuner.export_text(session, form)
        command = read_command(text).for_tuning()
        read = last_values([("-m", command.model), *command.context_flags, *command.flags])
        assert read == last_values(parse(words)) | {"--api-key": "$LLAMA_API_KEY"}, text
        assert command.environment == {"GGML_A": "1"}

    check()


def test_a_unit_escapes_as_systemd_documents(sample, engine):
    session = session_of(sample, engine, variables="GGML_A=1")
    session.result = replace(session.result, argv=("+/it's/llama-server", "-a", '5% $a "b"\\\n', "-r", ";"))
    lines = tuner.export_text(session, "systemd").splitlines()
    at = lines.index("Environment=GGML_A=1")
    assert lines[at + 1 : at + 4] == [
        """ExecStart=/usr/bin/env "+/it's/llama-server" \\""",
        r'    -a "5%% $$a \"b\"\\\u000a" ' + "\\",
        '    -r ";"',
    ]


@pytest.mark.parametrize(
    ("variables", "starts"), [({}, False), ({"LLAMA_API_KEY": ""}, False), ({"LLAMA_API_KEY": "k"}, True)]
)
def test_a_unit_does_not_start_without_its_key(sample, engine, variables, starts):
    text = tuner.export_text(session_of(sample, engine, "--host 0.0.0.0 --api-key hunter2"), "systemd")
    (check,) = [line.removeprefix("ExecStartPre=") for line in text.splitlines() if line.startswith("ExecStartPre=")]
    done = subprocess.run(check.replace("$$", "$"), shell=True, env=variables, capture_output=True)
    assert (done.returncode == 0) == starts and "hunter" not in text


@pytest.mark.parametrize("form", FORMATS)
def test_a_key_that_a_service_would_not_inherit_is_asked_for(sample, engine, form):
    session = session_of(sample, engine, "--host 0.0.0.0")
    assert "{LLAMA_API_KEY:?" not in tuner.export_text(session, form)
    session.setup = replace(session.setup, config_flags=("--api-key", "$LLAMA_API_KEY"))
    assert "{LLAMA_API_KEY:?" in tuner.export_text(session, form)


@pytest.mark.parametrize(
    ("flags", "published"),
    [
        ("", "127.0.0.1:8080:8080"),
        ("--host localhost --port 91", "127.0.0.1:91:8080"),
        ("--host 0.0.0.0", "8080:8080"),
        ("--host ::1", "[::1]:8080:8080"),
        ("--host /run/llama.sock", "127.0.0.1:8080:8080"),
    ],
)
def test_a_container_is_no_more_open_than_the_command(sample, engine, flags, published):
    assert service_of(session_of(sample, engine, flags))["ports"] == [published]


@pytest.mark.slow
def test_a_container_gets_each_shard_and_its_key_file_to_read(engine, tmp_path):
    write_sample(tmp_path / "big.gguf", tensors_per_shard=20)
    files = sorted(tmp_path.glob("big-*.gguf"))
    service = service_of(session_of(files[0], engine, "--api-key-file /etc/keys --slot-save-path /var/slots"))
    assert [(each["source"], each["target"], each.get("read_only")) for each in service["volumes"]] == [
        *((str(file), f"/models/{file.name}", True) for file in files),
        ("/etc/keys", "/models/keys", True),
        ("/var/slots", "/data/slots", None),
    ]
    assert last_values(parse(service["command"]))["--api-key-file"] == "/models/keys"


@pytest.mark.parametrize(
    ("device", "tag", "keys"),
    [
        (CARD, "server-cuda", {"deploy"}),
        (Device("ROCm0", "AMD Radeon", 8192, 8000), "server-rocm", {"devices"}),
        (Device("Vulkan0", "NVIDIA GeForce", 8192, 8000), "server-vulkan", {"devices", "deploy"}),
    ],
)
def test_the_image_suits_the_back_end(sample, engine, device, tag, keys):
    with_gpu = replace(engine, devices=(device,))
    service = service_of(session_of(sample, with_gpu))
    assert (service["image"].split(":")[1], service.keys() & {"devices", "deploy"}) == (tag, keys)
    assert service_of(session_of(sample, with_gpu, config=replace(SMALL, devices="none")))["image"].endswith(":server")


def test_what_a_system_cannot_run_is_refused(sample, engine):
    with pytest.raises(InputError, match="no image that uses MTL"):
        service_of(session_of(sample, replace(engine, devices=(Device("MTL0", "Apple M2", 8192, 8000),))))
    session = session_of(sample, engine)
    model = replace(session.setup.model, path="C:\\Jo's\\a.gguf")
    session.setup = replace(session.setup, model=model, machine=replace(session.setup.machine, system="Windows"))
    (volume,) = service_of(session)["volumes"]
    assert (volume["source"], volume["target"]) == (model.path, "/models/a.gguf")
    assert "The image has the newest" in comments_of(session, "compose")
    with pytest.raises(InputError, match="no systemd"):
        tuner.export_text(session, "systemd")


def test_a_file_s_name_chooses_the_format():
    names = ["llm.service", "llm.container", "compose.yaml", "docker-compose.override.yml", "composer-7b.yaml"]
    assert [format_of(name) for name in names] == ["systemd", "systemd", "compose", "compose", "llama-swap"]
