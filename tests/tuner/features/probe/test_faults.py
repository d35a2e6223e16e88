import asyncio
import json
import logging
import socket
import threading
import time

import pytest

from app.main import main
from tests.tuner.features.probe.servers import Faulty
from tuner import Control, InputError, JobError
from tuner.core.logs import log_path
from tuner.features.probe.options import ProbeOptions
from tuner.features.probe.sweep import probe

KEY = "sk-Zq81xT0pLm44vvKe7Yw2"
BRIEF = {"users": 2, "prompt_tokens": 64, "gen_tokens": 16, "max_requests": 8}
ROOMY = BRIEF | {"max_requests": 24, "gen_tokens": 8}


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for name in ("GGUF_TUNER_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)


def probed(fault=None, options=BRIEF, **traits):
    with Faulty(fault, **traits) as server:
        report = probe(ProbeOptions(url=server.url, **options))
    assert report.requests_sent == len(server.seen) <= options["max_requests"]
    return report, server


def ids(report):
    return {finding.id for finding in report.findings}


@pytest.mark.slow
def test_a_sweep_sends_unlike_prompts_of_the_right_lengths_and_times_the_stall():
    def reads_slowly(request):
        return request.body and request.stream(reading_seconds=0.15 if len(request.prompt) > 1500 else 0)

    report, server = probed(reads_slowly, {"users": 2, "gen_tokens": 16, "max_requests": 60})
    assert [(level.counted_prompt_tokens, level.users) for level in report.levels] == [
        (length, users) for length in (64, 256, 1024) for users in (1, 2)
    ]
    assert len({body["messages"][0]["content"][:8] for body in server.bodies}) == len(server.bodies)
    assert report.stall.pause_s > 0.05 and report.stall.wait_s > 0 and "stall" in ids(report)


@pytest.mark.slow
def test_reasoning_without_usage_is_counted_from_the_stream():
    report, _ = probed(slots=1, usage=False, field="reasoning_content")
    assert (report.verdict, report.tokens_counted_by) == ("serial", "stream") and "no-usage" in ids(report)
    assert [request.tokens for request in report.levels[1].rounds[0]] == [16, 16]


def test_replies_that_end_early_are_whole_and_counted_as_they_came():
    report, _ = probed(lambda request: request.body and request.stream(7, "stop"))
    assert "early-ends" in ids(report) and report.levels[1].failed == 0
    assert report.levels[1].total_tokens_per_s == pytest.approx(14 / report.levels[1].total_s)


@pytest.mark.slow
@pytest.mark.parametrize("names_it", [True, False])
def test_fields_that_a_server_rejects_are_given_up(names_it):
    def strict(request):
        if extra := sorted(set(request.body) - {"model", "messages", "stream", "max_tokens"}):
            return request.answer(422, {"detail": [{"loc": extra[:1] * names_it, "msg": "Not permitted"}]})
        return False

    report, _ = probed(strict, ROOMY)
    assert report.verdict and not any(level.failed for level in report.levels)


@pytest.mark.slow
def test_a_server_that_wants_max_completion_tokens_gets_it():
    refusal = {"error": {"message": "No 'max_tokens' here: use 'max_completion_tokens'."}}
    report, server = probed(lambda request: "max_tokens" in request.body and request.answer(400, refusal))
    assert report.verdict and server.bodies[-1]["max_completion_tokens"] == 16


@pytest.mark.slow
def test_a_server_with_no_chat_and_no_list_is_still_probed():
    report, server = probed(lambda request: request.path != "/completions" and request.answer(404), ROOMY)
    assert report.verdict and "prompt" in server.bodies[-1]


@pytest.mark.slow
def test_a_server_that_does_not_stream_is_judged_by_throughput_alone():
    def at_once(request):
        time.sleep(0.1)
        whole = {"choices": [{"message": {"content": "a b"}}], "usage": {"completion_tokens": 16}}
        return request.body and request.answer(200, json.dumps(whole, indent=2).encode())

    report, _ = probed(at_once)
    assert report.verdict and "not-streamed" in ids(report)
    assert (report.levels[1].first_token_s, report.levels[1].at_once, report.stall) == (None, None, None)


@pytest.mark.slow
def test_a_429_is_waited_out_and_its_round_sent_again():
    times = []

    def once(request):
        times.append(time.monotonic())
        return request.number == 3 and request.answer(429, Retry_After="0.3")

    report, _ = probed(once)
    assert times[4] - times[3] >= 0.3 and "rate-limit" in ids(report)
    assert report.verdict and not any(level.failed for level in report.levels)


@pytest.mark.slow
def test_a_limit_of_one_at_a_time_is_not_taken_for_a_verdict():
    def every_other(request):  # the first pair, and its retry
        return request.number in (5, 7) and request.answer(429, Retry_After="0")

    report, _ = probed(every_other, ROOMY | {"users": 4})
    assert report.verdict is None and "user-limit" in ids(report)
    assert max(level.users for level in report.levels) == 2


def test_a_long_retry_after_ends_the_probe_with_what_it_has():
    report, server = probed(lambda request: request.number > 5 and request.answer(429, Retry_After="3600"), ROOMY)
    assert report.verdict and "3,600 s" in report.findings[-1].text and len(server.seen) <= 8


@pytest.mark.slow
def test_dropped_streams_and_refused_prompts_are_counted_and_left_out():
    def flaky(request):
        if len(request.prompt) > 1500:
            return request.answer(400, {"error": {"message": "over the \x1b[31mcontext size"}})
        return request.number == 4 and request.stream(3, finish=None)

    report, _ = probed(flaky, {"users": 2, "gen_tokens": 8, "max_requests": 60})
    (failures,) = [finding.text for finding in report.findings if finding.id == "failures"]
    assert "1 dropped" in failures and "1 refused (HTTP 400: over the [31mcontext size)" in failures
    assert report.verdict and report.levels[1].failed == 1 and report.levels[-1].request_s is None
    assert "too-long" in ids(report) and report.stall.prompt_tokens == 256


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda request: request.answer(401), "wants a key.*GGUF_TUNER_API_KEY"),
        (lambda request: request.answer(429, Retry_After="0"), "rate limited.*429"),
        (lambda request: request.answer(200, b"<html>\xff\x00 Welcome"), "garbled.*OpenAI-compatible"),
        (lambda request: request.answer(200, b"[" * 100_000), "garbled"),
        (lambda request: request.answer(500, {"error": "on fire"}), "HTTP 500: on fire"),
        (lambda request: request.answer(200, b'data: {"error": {"message": "no room"}}\n\n'), "no room"),
        (lambda request: request.wfile.write(b"SSH-2.0\r\n\r\n"), "dropped"),
        (lambda request: request.body and request.stream(2, finish=None), "dropped"),
    ],
)
def test_a_server_that_gives_no_reply_fails_within_the_cap(fault, message):
    with Faulty(fault) as server, pytest.raises(JobError, match=message):
        probe(ProbeOptions(url=server.url, **BRIEF))
    assert len(server.seen) <= BRIEF["max_requests"]


@pytest.mark.slow
def test_pings_do_not_keep_a_silent_request_alive():
    def pings(request):
        while request.body and request.answer(200, b": ping\n\n"):
            time.sleep(0.1)

    with pytest.raises(JobError, match="no token for 1 s"):
        probed(pings, BRIEF | {"timeout": 1})


@pytest.mark.slow
def test_one_of_several_models_must_be_named():
    with pytest.raises(InputError, match="small, large"):
        probed(models=("small", "large"))
    _, server = probed(options=BRIEF | {"model": "large"}, models=("small", "large"))
    assert {body["model"] for body in server.bodies} == {"large"}


def test_stop_hangs_up_and_keeps_the_figures_even_inside_an_event_loop():
    control, returned = Control(), threading.Event()

    def hangs(request):
        if request.number >= 6:
            control.stop()
            return returned.wait(60)
        return False

    async def notebook():
        return probe(ProbeOptions(url=server.url, **ROOMY), control)

    with Faulty(hangs) as server:
        report = asyncio.run(notebook())
        returned.set()
    assert len(report.levels) == 2 and "stopped" in report.findings[-1].text


def test_unreadable_certificates_are_explained(monkeypatch, tmp_path):
    with Faulty() as server:
        options = ProbeOptions(url=f"https://{server.url}")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
        with pytest.raises(InputError, match="SSL_CERT_FILE"):
            probe(options)


def test_a_redirect_is_not_followed_and_no_proxy_is_used(monkeypatch):
    monkeypatch.setenv("GGUF_TUNER_API_KEY", KEY)
    with Faulty() as other, pytest.raises(JobError, match="redirects"):
        monkeypatch.setenv("http_proxy", f"http://{other.url}")
        probed(lambda request: request.answer(307, Location=f"http://{other.url}{request.path}"))
    assert not other.seen


@pytest.mark.slow
@pytest.mark.parametrize("status", [401, 400])
@pytest.mark.parametrize("url", ["{}", f"me:{KEY}@{{}}", f"{{}}/v1?key={KEY}"])
def test_secrets_reach_the_server_and_nothing_else(monkeypatch, capsys, caplog, url, status):
    if url == "{}":
        monkeypatch.setenv("GGUF_TUNER_API_KEY", KEY)
    caplog.set_level(logging.DEBUG)

    def echoes(request):
        return request.answer(status, {"error": f"{KEY[:9]}*** {request.headers['Authorization']} {request.path}"})

    with Faulty(echoes) as server:
        assert main(["probe", url.format(server.url), "--debug"]) == 1
    sent = server.seen[-1].headers["Authorization"] or server.seen[-1].path
    assert sent in (f"Bearer {KEY}", "Basic bWU6c2stWnE4MXhUMHBMbTQ0dnZLZTdZdzI=") or sent.endswith(f"?key={KEY}")
    said = "".join(capsys.readouterr()) + caplog.text + log_path().read_text()
    assert "A warm-up on" in log_path().read_text()
    assert f"HTTP {status}" in said and KEY[:8] not in said and "bWU6c2st" not in said


@pytest.mark.slow
def test_the_command_line_says_its_cap_first_and_exits_by_the_kind_of_fault(capsys):
    with Faulty(slots=1) as server:
        for words in ([], [server.url, "--users", "1"], [server.url, "--api-key", KEY]):
            assert main(["probe", *words]) == 2 and KEY not in capsys.readouterr().err
        assert not server.seen
        assert main(["probe", server.url, "--max-requests", "8", "--gen-tokens", "16"]) == 0
    out, err = capsys.readouterr()
    assert err.startswith("At most 8 requests") and "Serial: " in out and "Tokens/s" in out
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert main(["probe", f"127.0.0.1:{deaf.getsockname()[1]}"]) == 1
    assert "Nothing answers" in capsys.readouterr().err
