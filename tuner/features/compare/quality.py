"""How far each entry's predictions are from those of the largest file, and a quantised cache's from f16's."""

import math
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tuner.core.errors import InputError, JobError
from tuner.core.generators import Running
from tuner.core.options import Options
from tuner.core.text import printable
from tuner.core.units import MIB, size_text
from tuner.engines.divergence import CHUNK_TOKENS, MOST_CHUNKS, SCORED, TOO_SHORT
from tuner.engines.own_prompts import read_prompts
from tuner.engines.protocol import POLL_SECONDS, EngineFailure, Job
from tuner.engines.scoring import PERPLEXITY, Reading, perplexity_beside, score_embedded, score_with_perplexity
from tuner.engines.writing import Writer
from tuner.models.header import SkippedArray, read_header
from tuner.models.model import Model, open_model
from tuner.records.jobs import PLAIN_CACHE, Comparison, Entry, Quality
from tuner.search.preparation import prepare
from tuner.search.state import SearchState
from tuner.sessions.lock import private_folder
from tuner.tuning.job_options import cache_types_in, cache_types_of, with_cache
from tuner.tuning.job_run import JobRun, Work

READING_SECONDS = 20  # a guess at one model's pass over the text, until one has been timed
_PLAIN = (PLAIN_CACHE, PLAIN_CACHE)
_OUR_KINDS = ("prose", "code", "document")
_CHARACTERS_OF_A_KIND = 3000  # at a time, so that the chunks that are read hold every kind
_MOST_CHARACTERS = 12 * MOST_CHUNKS * CHUNK_TOKENS
_LEAST_BYTES = 3000  # With fewer, hardly any text has two chunks of tokens.
_BYTES_PER_LOGIT = 2


class _Variant(NamedTuple):
    model: str
    cache: tuple[str, str]


def reference_for(models: Sequence[Model], options: Options) -> str:
    """Return the path of the largest file. Raises InputError if quality cannot be measured against it."""
    largest = max(models, key=lambda model: model.file_bytes)
    for model in models:
        if _vocabulary(model) != _vocabulary(largest):
            sizes = f"{model.vocabulary:,} and {largest.vocabulary:,} tokens"
            raise InputError(
                f"{Path(model.path).name} and {Path(largest.path).name} have different vocabularies ({sizes}), "
                "so their predictions cannot be compared. Give quantisations of one model, or compare only their speed."
            )
    if len(text_for(options).encode()) < _LEAST_BYTES:
        raise InputError(f"Quality cannot be measured on {printable(str(options.text_file))}. {TOO_SHORT}")
    return largest.path


def text_for(options: Options) -> str:
    """Return the user's own prompts, or else a mix of our kinds of text, which is the same in every run."""
    if options.text_file:
        return "\n\n".join(read_prompts(options.text_file))[:_MOST_CHARACTERS].strip()
    writers = [Writer(kind, seed="quality") for kind in _OUR_KINDS]
    text = ""
    while len(text) < _MOST_CHARACTERS:
        text += "".join(writer.passages(_CHARACTERS_OF_A_KIND) for writer in writers)
    return text.strip()


def _vocabulary(model: Model) -> tuple[int, int]:
    tokens = read_header(Path(model.path)).metadata.get("tokenizer.ggml.tokens")
    return model.vocabulary, tokens.checksum if isinstance(tokens, SkippedArray) else 0


class QualityMeter:
    """Fills in the quality of a comparison's entries. What a stopped run has measured is not measured again."""

    def __init__(self, run: JobRun[Comparison], server: str | None) -> None:
        self._run = run
        self._server = server
        self._program = perplexity_beside(server) if server else None
        self._reading_seconds: float = READING_SECONDS

    def measure(self) -> Work[Comparison, None]:
        """Raises JobError if a model cannot read the text."""
        run = self._run
        text = "your text" if run.job.options.text_file else "our own mix of prose, code and documents"
        run.update(quality_source=f"{PERPLEXITY if self._program else 'the embedded engine'}, on {text}")
        reference = _Variant(run.job.reference, _PLAIN)
        self._record(reference, reference, Quality(0.0, 1.0))
        while (missing := self._missing()) and run.may_go_on():
            reference = missing[0][0]
            with private_folder() as folder:
                (folder / "text.txt").write_bytes(text_for(run.job.options).encode())
                if not (yield from self._read(reference, folder, is_reference=True)):
                    return
                for variant in [variant for wanted, variant in missing if wanted == reference]:
                    quality = yield from self._read(variant, folder, is_reference=False)
                    if quality is None:
                        return
                    yield self._record(reference, variant, quality)

    def _variant(self, entry: Entry) -> _Variant:
        if entry.argv:
            return _Variant(entry.model, cache_types_of(entry.argv))
        return _Variant(entry.model, cache_types_in(with_cache(self._run.job.options, entry.cache_type)))

    def _missing(self) -> list[tuple[_Variant, _Variant]]:
        """Return each reference and variant whose distance is still to be measured."""
        job = self._run.job
        pairs = []
        for entry in job.entries:
            variant = self._variant(entry)
            if entry.problem:
                continue
            if entry.quality is None:
                pairs.append((_Variant(job.reference, _PLAIN), variant))
            if entry.cache_quality is None and variant.cache != _PLAIN:
                pairs.append((_Variant(entry.model, _PLAIN), variant))
        return list(dict.fromkeys(pairs))

    def _record(self, reference: _Variant, variant: _Variant, quality: Quality) -> Comparison:
        job = self._run.job
        entries = []
        for entry in job.entries:
            if self._variant(entry) == variant and reference.model == job.reference:
                entry = replace(entry, quality=quality)
            if self._variant(entry) == variant and reference.model == entry.model and variant.cache != _PLAIN:
                entry = replace(entry, cache_quality=quality)
            entries.append(entry)
        return self._run.update(entries=tuple(entries))

    def _read(self, variant: _Variant, folder: Path, is_reference: bool) -> Work[Comparison, Quality | None]:
        """Have one model read the text. Return None if the job was stopped. A pause begins the pass again."""
        run = self._run
        name = Path(variant.model).name
        cache = "" if variant.cache == _PLAIN else f" with a {'/'.join(dict.fromkeys(variant.cache))} cache"
        text = f"{name}{cache}: reading the text{', as the reference' if is_reference else ', to measure quality'}."
        run.expect((len(self._missing()) + is_reference) * self._reading_seconds)
        yield run.progress(text)
        reading = self._reading(variant, folder, is_reference)
        while run.may_go_on():
            began = run.clock.now()
            job = score_with_perplexity(self._program, reading) if self._program else score_embedded(reading)
            try:
                quality = yield from self._follow(job, text)
            except EngineFailure as failure:
                raise JobError(f"{name}{cache} could not read the text: {failure.detail}.") from None
            if quality is not None:
                self._reading_seconds = run.clock.now() - began
                return quality
            paused_at = run.clock.now()
            while run.control.paused and not run.control.stopped:
                time.sleep(POLL_SECONDS)
            run.clock.give_back(run.clock.now() - paused_at)
        return None

    def _follow(self, job: Job[Quality], text: str) -> Work[Comparison, Quality | None]:
        """Show the text as progress once a second. Return None on a stop, a pause or the end of the budget."""
        run = self._run
        shown_at = run.clock.now()
        with Running(job) as running:
            for _ in running:
                if run.control.stopped or run.control.paused or run.clock.left() <= 0:
                    return None
                if math.floor(run.clock.now()) > shown_at:
                    shown_at = math.floor(run.clock.now())
                    yield run.progress(text)
        return running.result

    def _reading(self, variant: _Variant, folder: Path, is_reference: bool) -> Reading:
        given = self._run.job.options
        if is_reference:
            _require_space(open_model(variant.model), folder)
        options = Options(
            model=variant.model,
            ctx=CHUNK_TOKENS,
            engine="server" if self._program else "embedded",
            server=self._server,
            cpu_only=given.cpu_only,
        )
        setup = prepare(options, self._run.control, needs_consent=False)
        config = SearchState(setup).space.like_defaults()
        config = replace(config, cache_type_k=variant.cache[0], cache_type_v=variant.cache[1])
        if not config.is_valid():
            raise JobError(f"Quality cannot be measured with the cache type {'/'.join(variant.cache)}.")
        return Reading(setup, config, folder / "text.txt", folder, is_reference, bool(given.text_file))


def _require_space(reference: Model, folder: Path) -> None:
    needed = MOST_CHUNKS * len(SCORED) * reference.vocabulary * _BYTES_PER_LOGIT
    if shutil.disk_usage(folder).free < needed:
        raise JobError(
            f"The reference's predictions need {size_text(needed / MIB)} in {folder.parent}. Free some space."
        )
