"""`gguf-tuner models`"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict

import tuner
from app.cli.common import add_json, print_json
from tuner.core.text import printable
from tuner.core.units import MIB, size_text
from tuner.models.discovery import FoundModel, find_models
from tuner.models.stores import add_folder, added_folders, forget_folder
from tuner.tuning.fitting import Fit, fit_of


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = (
        "Lists the models in the Hugging Face, llama.cpp, LM Studio and Ollama stores and in added folders, "
        "with their size and whether they fit (calculated)."
    )
    parser.add_argument("--add", metavar="FOLDER", help="look in this folder too, from now on")
    parser.add_argument("--forget", metavar="FOLDER", help="no longer look in this added folder")
    parser.add_argument("--ctx", type=int, metavar="N", help="the context to fit, in tokens (default: as for chat)")
    parser.add_argument("--server", metavar="PATH", help="your llama-server (default: the one that is found)")
    add_json(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    if arguments.add:
        add_folder(arguments.add)
    if arguments.forget:
        forget_folder(arguments.forget)
    models = find_models()
    listed = _with_fits(models, arguments)
    if arguments.json:
        rows = [asdict(model) | {"fit": fit.verdict, "reason": fit.reason} for model, fit in listed]
        print_json({"models": rows, "folders": added_folders()})
        return 0
    for model, fit in listed:
        print(printable(f"{model.name}  ·  {size_text(model.file_bytes / MIB)}  ·  {fit.words}  ·  {model.source}"))
        print(printable(f"    {model.path}"), flush=True)
    print("Whether each fits is calculated, not measured." if models else "No models were found. Try --add FOLDER.")
    return 0


def _with_fits(models: Sequence[FoundModel], arguments: Namespace) -> Iterator[tuple[FoundModel, Fit]]:
    """Yield the models one by one, since a few hundred of them take half a minute."""
    if not models:
        return
    survey = tuner.survey(server=arguments.server)
    options = tuner.Options(model="", ctx=arguments.ctx)
    for model in models:
        yield model, fit_of(model.path, survey, options)
