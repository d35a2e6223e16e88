"""`gguf-tuner probe`"""

import contextlib
import dataclasses
import sys
from argparse import ArgumentParser, Namespace
from typing import NoReturn

from app.cli.common import add_json, print_json, typed
from app.cli.progress import stopped_by_signals
from app.cli.tables import print_table
from tuner import JobError
from tuner.core.typed import read_count, read_seconds
from tuner.features.probe import table
from tuner.features.probe.figures import ProbeReport
from tuner.features.probe.options import KEY_VARIABLE, ProbeOptions
from tuner.features.probe.plan import make_plan
from tuner.features.probe.sweep import run_plan

_NUMBER_OPTIONS = {
    "users": "the most requests at once; for Triton, also the largest batch",
    "prompt_tokens": "the longest prompt",
    "gen_tokens": "the length of a reply",
    "max_requests": "the cap on all requests, with retries",
    "timeout": "seconds for which a request may bring no token",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = (
        "Times requests to an OpenAI-compatible server or to Triton, alone and together, and says if it batches."
    )
    parser.add_argument("url", metavar="URL", help="such as localhost:8080 or https://example.com/v1")
    parser.add_argument("--model", metavar="NAME", help="needed if the server lists several")
    parser.add_argument("--key-env", metavar="NAME", help=f"the variable that holds the key (default: {KEY_VARIABLE})")
    parser.add_argument("--allow-http", action="store_true", help="send the key to another machine unencrypted")
    about = "a sample request for Triton, as JSON (default: inputs made from the model's metadata)"
    parser.add_argument("--request", dest="request_file", metavar="FILE", help=about)
    for name, about in _NUMBER_OPTIONS.items():
        flag = "--" + name.replace("_", "-")
        default = getattr(ProbeOptions, name)
        read = read_seconds if name == "timeout" else read_count
        parser.add_argument(flag, type=typed(read), default=default, metavar="N", help=f"{about} (default: {default})")
    add_json(parser)
    parser.set_defaults(run=run)
    refuse = parser.error

    def refuse_discreetly(message: str) -> NoReturn:
        """argparse would repeat the stray words, and here they are likely to be a key."""
        if message.startswith("unrecognized arguments"):
            message = f"probe takes one URL and its own options; a key goes in {KEY_VARIABLE}"
        refuse(message)

    parser.error = refuse_discreetly  # type: ignore[method-assign]


def run(arguments: Namespace) -> int:
    values = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(ProbeOptions)}
    plan = make_plan(ProbeOptions(**values))
    print(plan.describe(), file=sys.stderr)
    with stopped_by_signals() as control, contextlib.closing(run_plan(plan, control)) as steps:
        for progress in steps:
            report = progress.report
            if progress.doing:
                print(f"{report.requests_sent:4} sent. {progress.doing}", file=sys.stderr)
    if arguments.json:
        print_json(dataclasses.asdict(report))
    else:
        _print_report(report)
    if not report.verdict:
        causes = [finding.text for finding in report.findings if finding.level == "caveat"]
        raise JobError(" ".join([report.headline, *causes[:1]]))
    return 0


def _print_report(report: ProbeReport) -> None:
    print(f"Model {report.model} at {report.url}, {report.requests_sent} requests\n")
    columns, rows, legend = table.table_of(report)
    print_table([table.two_lines(title) for title in columns], rows, figures_from=0)
    print(f"{legend}\n\n{report.headline}")
    for finding in report.findings:
        mark = "! " if finding.level == "caveat" else ""
        print(f"  {mark}{finding.text}")
    if report.triton and report.triton.config_change:
        print(f"\n{report.triton.config_change}")
