import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner import InputError
from tuner.features.probe.address import read_address
from tuner.features.probe.options import ProbeOptions
from tuner.features.probe.plan import make_plan

# Nothing in this file opens a connection.


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for name in ("GGUF_TUNER_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("pasted", "shown"),
    [
        *(
            (pasted, "http://localhost:8080/v1")
            for pasted in (
                "localhost:8080",
                " 'HTTP://LocalHost:8080/' \r\n",
                "<http://localhost:8080/v1/>",
                "localhost:8080/v1/chat/completions",
                "http://localhost:8080//v1/completions/",
                "http://localhost:8080/v1/models",
                "http://localhost:8080/#/chat/12",
                "http://localhost:8080/api/generate",
                "me:p%40ss@localhost:8080/v1?key=abc",
            )
        ),
        *(
            (f"localhost:8000/v2{page}", "http://localhost:8000/v2")
            for page in ("", "/health/ready", "/models/stats", "/models/a/config", "/models/a/versions/2/infer")
        ),
        ("0.0.0.0:8000", "http://127.0.0.1:8000/v1"),
        ("[::1]:8000", "http://[::1]:8000/v1"),
        ("gpu-box", "http://gpu-box/v1"),
        ("llm.example.com", "https://llm.example.com/v1"),
        ("llm.example.com:8000", "http://llm.example.com:8000/v1"),
        ("llm.example.com:443/openai", "https://llm.example.com/openai/v1"),
        ("https://example.com/v3", "https://example.com/v3"),
        ("https://example.com/chat/completions", "https://example.com"),
        ("https://example.com/0123456789abcdef01234567/v1", "https://example.com/…/v1"),
    ],
)
def test_addresses_as_people_paste_them(pasted, shown):
    assert read_address(pasted).shown == shown


@pytest.mark.parametrize(
    "pasted",
    ["", "8080", ":8080", "http://", "http:/hunter2", "ftp://hunter2@a", "a:99999", "a:hunter2", "curl hunter2",
     "http://me:12/hunter2@a", "http://me:hunter2@[", "/models/hunter2.gguf", "C:\\hunter2.gguf", "a" * 3000],
)  # fmt: skip
def test_what_is_no_address_is_refused_and_not_repeated(pasted):
    with pytest.raises(InputError) as refusal:
        read_address(pasted)
    assert "hunter2" not in str(refusal.value)


@given(st.lists(st.sampled_from([*":/@?#[]%.&= 1aé\0", "http://", "host", "xn--", "/v1"]), max_size=12).map("".join))
def test_any_text_is_an_address_or_an_input_error(text):
    with contextlib.suppress(InputError):
        shown = read_address(text).shown
        assert shown.startswith("http") and not {"@", "?", "#"} & set(shown)


def test_a_key_for_openai_goes_to_no_stranger_unasked(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private\n")
    for elsewhere in ("llm.example.com", "localhost:1", "127.0.0.1:1", "api.openai.com.example.com"):
        assert read_address(elsewhere).authorisation == ""
    for address in (read_address("api.openai.com"), read_address("a.b", "OPENAI_API_KEY")):
        assert address.authorisation == "Bearer sk-private"
        assert "sk-private" not in repr(address)


@pytest.mark.parametrize(
    ("variable", "url", "key_env"),
    [
        ("GGUF_TUNER_API_KEY", "llm.example.com:8000", None),
        ("GGUF_TUNER_API_KEY", "gpu-box", None),
        ("OPENAI_API_KEY", "http://api.openai.com", None),
        ("MY_KEY", "192.0.2.7:8080", "MY_KEY"),
        ("UNUSED", "http://me:hunter2@example.com", None),
        ("UNUSED", "http://example.com/v1?api_key=hunter2", None),
    ],
)
def test_a_key_goes_unencrypted_to_another_machine_only_with_consent(monkeypatch, variable, url, key_env):
    monkeypatch.setenv(variable, "hunter2")
    with pytest.raises(InputError, match="--allow-http") as refusal:
        make_plan(ProbeOptions(url=url, key_env=key_env))
    assert "hunter2" not in str(refusal.value)
    assert make_plan(ProbeOptions(url=url, key_env=key_env, allow_http=True)).address.exposes_key


def test_no_consent_is_needed_where_no_key_is_exposed(monkeypatch):
    assert make_plan(ProbeOptions(url="llm.example.com:8000")).address.authorisation == ""
    monkeypatch.setenv("GGUF_TUNER_API_KEY", "mine")
    for url in ("localhost:1", "[::1]:1", "https://llm.example.com:8000"):
        assert make_plan(ProbeOptions(url=url)).address.authorisation == "Bearer mine"


@pytest.mark.parametrize("variable", ["sk-hunter2", "hunter2", "BROKEN"])
def test_a_bad_key_or_variable_is_refused_and_not_repeated(monkeypatch, variable):
    monkeypatch.setenv("BROKEN", "hunter2\nmore")
    with pytest.raises(InputError) as refusal:
        read_address("localhost:1", variable)
    assert "hunter2" not in str(refusal.value)


@given(st.integers(2, 64), st.integers(64, 9000), st.integers(8, 300))
def test_every_plan_keeps_its_cap_and_compares_one_user_with_several(users, prompt_tokens, cap):
    plan = make_plan(ProbeOptions(url="localhost:1", users=users, prompt_tokens=prompt_tokens, max_requests=cap))
    counts = {step.users for step in plan.steps if step.kind == "together" and step.prompt_tokens == plan.short_prompt}
    assert plan.requests < cap and min(counts) == 1 < max(counts) <= users
    assert plan.describe().startswith(f"At most {cap} requests")
    assert max(counts) == users or "leaves out" in plan.describe()
