import json
import threading

import pytest

from app.main import main
from tests.tuner.features.probe.servers import Faulty
from tests.tuner.features.probe.triton_server import Model, SmallTriton, batcher, one_by_one
from tuner import Control, InputError, JobError, ProbeOptions, probe
from tuner.features.probe.triton import sweep

FEW = {"users": 4, "max_requests": 30}
RESTRICTED = {"error": "This API is restricted, expecting header 'triton-access-token'"}


@pytest.fixture(autouse=True)
def no_key_and_no_waits(monkeypatch):
    monkeypatch.delenv("GGUF_TUNER_API_KEY", raising=False)
    monkeypatch.setattr(sweep, "_SETTLING_SECONDS", (0, 0))


def probed(model, fault=None, /, **options):
    options = FEW | options
    with SmallTriton(fault, m=model) as server:
        report = probe(ProbeOptions(url=server.url, **options))
    assert report.requests_sent == len(server.seen) <= options["max_requests"]
    return report, [request for request in server.seen if request.path.endswith("/infer")]


def texts(report):
    return {finding.id: finding.text for finding in report.findings}


@pytest.mark.slow
def test_a_healthy_model_is_batched_and_both_sweeps_are_reported(capsys):
    with SmallTriton(m=Model()) as server:
        assert main(["probe", server.url, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    found = report["triton"]
    assert (report["verdict"], report["model"], report["url"]) == ("batched", "m", f"http://{server.url}/v2")
    assert report["requests_sent"] == len(server.seen) <= 60
    assert (found["causes"], found["config_change"], found["ready_models"]) == ([], None, ["m"])
    assert [(level["users"], level["batch"]) for level in found["levels"]] == [
        (1, 1), (1, 2), (1, 4), (1, 8), (2, 1), (4, 1), (8, 1)
    ]  # fmt: skip
    busiest = found["levels"][-1]
    assert busiest["batches_by_round"] == [[1, 7], [1, 7]]
    assert (busiest["queue_s"], busiest["model_s"]) == pytest.approx((0.003, 0.04))


def in_pairs(requests):
    return [requests[at : at + 2] for at in range(0, len(requests), 2)]


DELAY = "dynamic_batching {\n  max_queue_delay_microseconds: "


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "causes", "remedy", "change"),
    [
        (Model({}, one_by_one), ["no-dynamic-batching"], "Add it", DELAY),
        (Model(batcher(100), one_by_one), ["queue-delay-too-short"], "microseconds is 100,", DELAY),
        (Model(batcher(0, preferred=1), one_by_one), ["preferred-batch-too-small"], "Remove that line", DELAY),
        (Model(batcher(60_000_000), one_by_one), ["not-joined"], "equal shape", None),
        (Model({}, one_by_one, max_batch_size=0), ["no-batch-dimension"], "Export it", f"max_batch_size: 8\n{DELAY}"),
        (Model(batcher(0, 1), one_by_one, max_batch_size=1), ["no-batch-dimension"], "Raise it", "max_batch_size: 8"),
        (
            Model({}, one_by_one, max_batch_size=0, inputs=[("x", "FP32", [-1, 4])]),
            ["no-batch-dimension"],
            "only the config",
            'dims: [ 4 ] }\n]\noutput [\n  { name: "y" data_type: TYPE_FP32 dims: [ 1 ] reshape: { shape: [ ] } }',
        ),
        (Model(seconds=lambda sizes: 0.002 + 0.01 * sum(sizes)), ["model-loops"], "first axis", None),
        (Model(seconds=lambda sizes: 0.01 * len(sizes)), ["model-loops"], "Concatenate", None),
        (Model({}, one_by_one, lambda sizes: 0.01 * sum(sizes)), ["no-dynamic-batching", "model-loops"], "Add", DELAY),
    ],
)
def test_each_fault_is_told_apart_and_given_its_cure(model, causes, remedy, change):
    report, _ = probed(model)
    assert (report.verdict, list(report.triton.causes)) == ("serial", causes)
    assert remedy in texts(report)[causes[0]]
    if change:
        assert change in report.triton.config_change
    else:
        assert report.triton.config_change is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "verdict"),
    [
        (Model(seconds=lambda sizes: 0.03 + 0.02 * sum(sizes)), "partly batched"),
        (Model(seconds=lambda sizes: 0.0002 * sum(sizes)), "batched"),  # too quick for its growth to mean anything
        (Model(batcher(0, 2), in_pairs, max_batch_size=2), "batched"),
    ],
)
def test_a_model_that_triton_batches_for_has_no_fault(model, verdict):
    report, _ = probed(model)
    assert (report.verdict, report.triton.causes) == (verdict, ())
    assert not any(level.failed for level in report.triton.levels)


@pytest.mark.slow
@pytest.mark.parametrize("joined_ones_fail", [False, True])
def test_a_model_that_refuses_every_batch_has_no_batch_dimension(joined_ones_fail):
    model, lock = Model(), threading.Lock()

    def fixed_at_one(request):
        if "inputs" not in request.body:
            return False
        with lock:
            is_joined = joined_ones_fail and model.pending and model.requests
            if is_joined or request.body["inputs"][0]["shape"][0] > 1:
                return request.answer(500, {"error": "cannot reshape array"})
            return request.answer(*request.route())

    report, _ = probed(model, fixed_at_one)
    assert report.triton.causes == ("no-batch-dimension",) and "cannot reshape" in texts(report)["failures"]


def test_an_ensemble_is_judged_by_its_slowest_step():
    steps = {"ensemble_scheduling": {"step": [{"model_name": "tokenize"}, {"model_name": "net"}]}}
    models = {"all": Model(steps, one_by_one), "tokenize": Model({}, one_by_one, lambda _: 0.03), "net": Model()}
    with SmallTriton(**models) as server:
        report = probe(ProbeOptions(url=server.url, model="all", **FEW))
    assert (report.model, report.triton.judged_model) == ("all", "tokenize")
    assert report.triton.causes == ("no-dynamic-batching",) and "of tokenize" in report.triton.config_change


def test_answers_from_the_cache_give_no_verdict():
    report, _ = probed(Model(is_cached=True))
    assert report.verdict is None and "response_cache" in texts(report)["cached"]


def test_other_traffic_is_named():
    model = Model()
    report, _ = probed(model, lambda request: request.path.endswith("/stats") and model.pending.append(1))
    assert "other-traffic" in texts(report)


def test_statistics_that_lag_behind_the_answers_are_read_again():
    model, readings = Model(), []

    def lags_once(request):
        if not request.path.endswith("/stats"):
            return False
        readings.append(model.statistics("m"))
        return request.answer(200, {"model_stats": [readings[0] if len(readings) == 2 else readings[-1]]})

    report, _ = probed(model, lags_once)
    assert report.verdict == "batched" and set(report.triton.levels[0].batches_by_round) == {(1,)}
    assert len(report.triton.levels[0].batches_by_round) >= 2


def restricted(request):
    is_closed = request.path.endswith(("/stats", "/index")) and request.headers["triton-access-token"] != "opensesame"
    return is_closed and request.answer(403, RESTRICTED)


@pytest.mark.slow
def test_restricted_statistics_take_the_user_s_token_and_are_otherwise_done_without(monkeypatch):
    with pytest.raises(InputError, match="does not list its models"):
        probed(Model(), restricted)
    report, _ = probed(Model({}, one_by_one), restricted, model="m")
    assert (report.verdict, report.triton.causes) == ("serial", ("no-dynamic-batching",))
    assert "GGUF_TUNER_API_KEY" in texts(report)["no-statistics"] and report.triton.levels[0].queue_s is None

    monkeypatch.setenv("GGUF_TUNER_API_KEY", "opensesame")
    report, _ = probed(Model(), restricted)
    assert report.verdict == "batched" and "no-statistics" not in texts(report)


def test_the_model_is_named_by_the_option_or_by_the_address():
    with SmallTriton(**{"a b": Model(), "c": Model()}) as server:
        with pytest.raises(InputError, match=r"several models.*a b, c"):
            probe(ProbeOptions(url=server.url))
        with pytest.raises(InputError, match=r"unknown model.*ready: a b, c"):
            probe(ProbeOptions(url=server.url, model="d"))
        report = probe(ProbeOptions(url=f"{server.url}/v2/models/a%20b/versions/1/infer", **FEW))
    assert report.model == "a b" and server.seen[-1].path == "/v2/models/a%20b/versions/1/stats"


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Model({"model_transaction_policy": {"decoupled": True}}), {}, "OpenAI front end"),
        (Model(inputs=[("x", "FP32", [10**9, 10**9])]), {}, "32 MiB"),
        (Model(inputs=[("x", "FP8", [1])]), {}, "cannot send"),
        (Model(), {"max_requests": 15}, "at least 16 requests"),
    ],
)
def test_what_cannot_be_probed_is_refused_before_the_model_runs(model, options, message):
    with pytest.raises(InputError, match=message):
        probed(model, **options)
    assert not model.pending


def test_the_lowest_cap_still_gives_a_verdict():
    report, _ = probed(Model({}, one_by_one), max_requests=16)
    assert report.verdict == "serial" and "only 2 requests" in texts(report)["user-limit"]


def test_a_model_that_rejects_made_up_values_asks_for_a_sample():
    def wants_an_image(request):
        return request.path.endswith("/infer") and request.answer(400, {"error": "not a \x1b[31mJPEG"})

    with pytest.raises(JobError, match=r"x FP32 \[1, 4\] was refused \(HTTP 400: not a \[31mJPEG\).*--request"):
        probed(Model(), wants_an_image)


def test_stop_keeps_the_figures_so_far():
    control = Control()
    with SmallTriton(lambda request: len(request.server.seen) == 14 and control.stop(), m=Model()) as server:
        report = probe(ProbeOptions(url=server.url), control)
    assert report.triton.levels and "stopped" in texts(report)["cut-short"]


def test_inputs_of_every_type_are_made_up_and_never_repeat():
    inputs = [("image", "FP32", [3, -1, -1]), ("input_ids", "INT64", [-1]), ("text", "BYTES", [-1])]
    inputs += [("half", "FP16", [2]), ("brain", "BF16", [2]), ("flag", "BOOL", [1]), ("optional_seed", "INT32", [1])]
    report, requests = probed(Model(inputs=inputs))
    assert [each.shape for each in report.triton.inputs] == [(1, 3, 64, 64), (1, 64), (1, 1), (1, 2), (1, 2), (1, 1)]
    assert not any(level.failed for level in report.triton.levels)
    assert len({request.binary for request in requests}) == len(requests)


def test_each_request_to_a_stateful_model_is_a_whole_sequence():
    _, requests = probed(Model({"sequence_batching": {"oldest": {}}}))
    parameters = [request.body["parameters"] for request in requests]
    assert all(each["sequence_start"] and each["sequence_end"] for each in parameters)
    assert len({each["sequence_id"] for each in parameters}) == len(requests)


TWO_INPUTS = [("ids", "INT64", [-1]), ("text", "BYTES", [1])]


def infer_request(ids, shape=None, text="héllo"):
    return {"inputs": [{"name": "ids", "shape": shape, "data": ids}, {"name": "text", "data": [text]}]}


def sent_with(tmp_path, sample, encoding="utf-8"):
    file = tmp_path / "sample.json"
    file.write_text(sample if isinstance(sample, str) else json.dumps(sample, ensure_ascii=False), encoding=encoding)
    return probed(Model(inputs=TWO_INPUTS), request_file=file, users=2, max_requests=24)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sample", "encoding"),
    [
        (infer_request([5, 6, 7], [1, 3]), "utf-8-sig"),
        (infer_request([5.0, 6, 7], [3.0]), "utf-16"),
        (f"```json\r\n{json.dumps(infer_request([5, 6, 7]))}\r\n```", "utf-8"),
        (infer_request([[5, 6, 7], [8, 9, 9]]), "utf-8"),
        ({"data": [{"ids": {"content": [5, 6, 7], "shape": [3]}, "text": ["héllo"]}]}, "utf-8"),
        ({"data": [[{"ids": [5, 6, 7], "text": "héllo"}]]}, "utf-8"),
    ],
)
def test_a_sample_s_first_item_is_repeated_to_make_a_batch(tmp_path, sample, encoding):
    requests = sent_with(tmp_path, sample, encoding)
    assert max((request.body["inputs"] for request in requests), key=lambda inputs: inputs[0]["shape"]) == [
        {"name": "ids", "shape": [2, 3], "datatype": "INT64", "data": [5, 6, 7, 5, 6, 7]},
        {"name": "text", "shape": [2, 1], "datatype": "BYTES", "data": ["héllo", "héllo"]},
    ]


def test_a_sample_s_raw_bytes_are_sent_as_they_are(tmp_path):
    requests = sent_with(tmp_path, {"data": [{"ids": [1], "text": [{"b64": "/9j/"}]}]})
    assert requests[0].binary == b"\1\0\0\0\0\0\0\0" + b"\3\0\0\0\xff\xd8\xff"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ('{\n"inputs": [,]}', "not JSON: see line 2"),
        ("[" * 100_000, "cannot be used"),
        ({"messages": []}, "missing required field `inputs`"),
        ({"inputs": [{"name": "idz", "data": [1]}]}, "idz, which is no input. The model takes ids, text"),
        ({"inputs": [{"name": "ids", "data": [1]}]}, "lacks text"),
        (infer_request([1, 2], [1, 3]), r"2 values in the shape \[1, 3\]"),
        (infer_request([]), "0 values"),
        (infer_request([1.5]), "type INT64"),
        (infer_request([2**70]), "type INT64"),
        (infer_request([[1, 2], [3]]), "equal length"),
        (infer_request([1], text=4), "type BYTES"),
    ],
    ids=range(11),
)
def test_a_bad_sample_is_refused_with_the_cause(tmp_path, sample, message):
    with pytest.raises(InputError, match=message):
        sent_with(tmp_path, sample)


def test_a_sample_is_not_silently_dropped_for_another_kind_of_server(tmp_path):
    (tmp_path / "sample.json").write_text(json.dumps(infer_request([1])))
    with Faulty() as server, pytest.raises(InputError, match="does not speak"):
        probe(ProbeOptions(url=server.url, request_file=tmp_path / "sample.json"))
    assert not server.bodies


def test_the_command_line_prints_the_batches_and_the_change(capsys):
    with SmallTriton(m=Model({}, one_by_one)) as server:
        assert main(["probe", server.url, "--users", "4", "--max-requests", "30"]) == 0
    out = capsys.readouterr().out
    assert "Serial: dynamic_batching is not set." in out and "ran as 4 executions (4 × 1)" in out and DELAY in out
