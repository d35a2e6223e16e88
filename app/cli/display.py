"""Sessions and results as text."""

from collections.abc import Sequence
from datetime import datetime

from rich.console import Console

import tuner
from app.cli.tables import print_table
from tuner import Session, Trial
from tuner.core.units import duration_text, figure_text
from tuner.records.trials import OUTCOME_TEXT, Speeds
from tuner.sessions.acceptance import needs_acceptance
from tuner.sessions.store import SessionEntry
from tuner.tuning.attribution_records import figures_of


def plain_console(stderr: bool = False) -> Console:
    """Paths and model names are the user's text, so nothing in them is markup."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def trial_line(trial: Trial) -> str:
    rates = [f"{name} {figure_text(rate)}/s" for name, rate in (("pp", trial.pp), ("tg", trial.tg)) if rate]
    if trial.outcome != "ok":
        rates.append(f"{OUTCOME_TEXT[trial.outcome]}: {trial.detail}")
    elif trial.speeds:
        rates.append(f"request {_marked(trial.speeds, trial.speeds.seconds)} s")
    role = "yours" if trial.yours and trial.role == "baseline" else trial.role
    return f"{trial.number:3} {role:8} {trial.config.describe()}  |  {', '.join(rates)}"


def print_entries(entries: Sequence[SessionEntry], search: str, deleted: bool) -> None:
    if deleted and entries:
        print("`gguf-tuner sessions restore ID` brings one back, within a day of its deletion.")
    elif deleted:
        print("No deleted session matches." if search else "No session was deleted within the last day.")
    elif not entries:
        print("No saved session matches." if search else "No saved sessions. `gguf-tuner tune MODEL` starts one.")
    for entry in entries:
        created = datetime.fromisoformat(entry.created).astimezone().strftime("%Y-%m-%d %H:%M")
        name = entry.name + " (imported)" * entry.imported
        print(f"{entry.id}  {created}  {entry.status:10} {entry.trials:3} trials  {name}  {entry.summary}".rstrip())


def print_session(session: Session, changes: Sequence[str]) -> None:
    marks = [f"Imported. It names this command: {needs_acceptance(session)}"] * session.imported + list(changes)
    marks += [notice.text for notice in session.notices if notice.level == "warning"]
    print(*setup_lines(session), *(f"  ! {mark}" for mark in marks), *map(trial_line, session.trials), "", sep="\n")
    print_result(session)


def setup_lines(session: Session) -> list[str]:
    setup = session.setup
    devices = zip(setup.engine.devices, setup.reserve_mib, strict=True)
    return [
        f"Session {session.id}: {session.name}",
        "  " + "; ".join(f"{name.lower()} {value}" for name, value in setup.model.facts().items()),
        f"  {setup.workload.describe()}",
        f"  {setup.engine.describe()}",
        f"  {setup.machine.cpu.describe()}",
        *(
            f"  {d.name}: {d.description}, {d.free_mib:,.0f} MiB free, {reserve} kept in reserve"
            for d, reserve in devices
        ),
    ]


def print_result(session: Session) -> None:
    result, report = session.result, tuner.report(session)
    print(report["headline"] or "No trial has finished yet.")
    if result:
        sides = {"defaults": result.baseline, "yours": result.yours, "result": result.best}
        rows = (
            [name, *(_marked(speeds, figure) for figure in figures_of(speeds)[1:])]
            for name, speeds in sides.items()
            if speeds
        )
        print_table(["", "pp/s", "tg/s", *(f"{each.name}, s" for each in result.best.requests)], rows, figures_from=1)
        free = "".join(f", {mib:,.0f} MiB left on {name}" for name, mib in result.free_vram_mib.items())
        proved = f"; proved to {result.proved_tokens:,} tokens{free}" if result.proved_tokens else ""
        print(f"Session {session.id}: {result.trials} trials in {duration_text(result.elapsed_s)}{proved}.")
        for line in (*result.notes, *(f"Warning: {warning}" for warning in result.warnings)):
            print(line)
    if report["command"]:
        print(f"\n{report['command']}")


def _marked(speeds: Speeds, figure: float) -> str:
    return ("≈" if speeds.basis == "scaled" else "") + figure_text(figure)
