"""What some users at some context need, on this machine or on one not yet bought."""

from dataclasses import replace

from tuner.core.control import Control
from tuner.core.errors import JobError
from tuner.core.options import Options
from tuner.core.workload import MAX_USERS, Request
from tuner.engines.embedded import OWN_DIALECT
from tuner.engines.remote import addresses_for
from tuner.engines.surveying import survey
from tuner.features.plan import words
from tuner.features.plan.calibration import find_sources, unmodelled_flags
from tuner.features.plan.dry_runs import DryRuns
from tuner.features.plan.figures import Limits, Load, Plan, Speed
from tuner.features.plan.limits import find_limits
from tuner.features.plan.purchases import purchases
from tuner.features.plan.request_time import request_times
from tuner.features.plan.situation import Situation, ask_the_server, situate, with_sizing_flags_as_command
from tuner.features.plan.sizing import Layout, Sizer
from tuner.features.plan.speed import Speedometer
from tuner.features.plan.what_if import WhatIf
from tuner.hardware.machine import find_machine
from tuner.llamacpp.file_paths import locate_model
from tuner.llamacpp.variables import command_variables
from tuner.models.model import Model, open_model
from tuner.predict.memory.host_caches import cache_limits, host_caches
from tuner.predict.speed_model import PHASES
from tuner.records.engine_info import EngineInfo
from tuner.records.setup import Survey
from tuner.records.trials import HOST
from tuner.sessions.store import Store

_LOADS = 12  # points of the plot against users
_LAST_REPLY = 32  # tokens
_NO_ENGINE = EngineInfo("embedded", "", (), OWN_DIALECT)


def plan(options: Options, what_if: WhatIf | None = None) -> Plan:
    """Loads no weights. A model that does not fit is an answer, and only bad input raises InputError."""
    options = with_sizing_flags_as_command(options)
    if options.command and not options.model:
        options = replace(options, model=locate_model(options.command))
    model = open_model(options.model)
    found = look_around(options)
    return plan_for(ask_the_server(options, model, found), model, found, what_if or WhatIf(), Control())


def look_around(options: Options) -> Survey:
    """A plan can do without an engine."""
    try:
        return survey(
            options.engine,
            options.server,
            rpc=addresses_for(options),
            cpu_only=options.cpu_only,
            environment=command_variables(options),
        )
    except JobError:
        return Survey(find_machine(), _NO_ENGINE)


def plan_for(options: Options, model: Model, found: Survey, what_if: WhatIf, control: Control | None) -> Plan:
    """Without a Control to stop them by, it starts no dry run."""
    situation = situate(options, model, found, what_if)
    sizer, notes = Sizer(situation.setup, situation.is_fixed), list(situation.notes)
    dry_runs = DryRuns(situation, control)
    dry_runs.settle(sizer)
    if dry_runs.failed and not sizer.checks:
        notes.append("The engine's dry run gave no sizes. Check that it starts with these flags.")
    layout = sizer.lay_out()
    setup, limits = layout.setup, find_limits(sizer, dry_runs, on_gpu=False)
    on_gpu = find_limits(sizer, dry_runs, on_gpu=True) if layout.gpus and not sizer.is_fixed else None

    sources = find_sources(situation, Store()) if options.use_earlier_sessions else []
    unmodelled = sorted(unmodelled_flags(setup))
    is_predictable = not unmodelled or any(source.same_model for source in sources)
    speedometer = Speedometer(situation, sources) if is_predictable else None
    speed, speed_text = None, f"The speed with {', '.join(unmodelled)} cannot be predicted. Tune with it first."
    if speedometer:
        (pp, pp_is_calibrated), (tg, tg_is_calibrated) = (speedometer.rate(setup, layout.config, p) for p in PHASES)
        sessions = tuple(source.session.id for source in sources) if pp_is_calibrated or tg_is_calibrated else ()
        last = Request("last reply", setup.workload.ctx - _LAST_REPLY, 0, _LAST_REPLY)
        full = replace(setup, workload=replace(setup.workload, requests=(last,)))
        speed = Speed(pp, tg, speedometer.rate(full, layout.config, "tg")[0], sessions)
        speed_text = f"{words.speed_text(layout, speed)} {words.basis(layout, speedometer, what_if, sessions)}"
    return Plan(
        model=model.name,
        ctx=setup.workload.ctx,
        users=setup.workload.users,
        fits=layout.fits,
        verdict=words.verdict(layout),
        config=layout.config,
        argv=layout.argv,
        is_fixed=sizer.is_fixed,
        devices=layout.devices,
        host_caches=host_caches(setup, layout.config),
        dry_run=bool(sizer.checks),
        limits=limits,
        limits_on_gpu=on_gpu,
        capacity=words.capacity(layout, limits, on_gpu, sizer.is_fixed),
        speed=speed,
        speed_text=speed_text,
        by_users=tuple(
            _load(sizer, speedometer, users, limits) for users in _user_counts(layout, on_gpu or limits, limits)
        ),
        purchases=tuple(purchases(situation, sizer, speedometer)),
        request_times=request_times(situation, sizer, speedometer) if speedometer else None,
        notes=(*notes, *_notes(situation, sizer, layout)),
    )


def _user_counts(layout: Layout, near: Limits, far: Limits) -> list[int]:
    """Far enough to show the first limit, and with the counts on either side of each."""
    asked = layout.setup.workload.users
    most = min(MAX_USERS, max(8, asked * 3 // 2, min((near.users or far.users) * 3 // 2, max(32, 4 * asked))))
    edges = (limits.users + beyond for limits in (near, far) for beyond in (0, 1))
    return sorted(n for n in {1, asked, most, *edges, *range(0, most, -(-most // _LOADS))} if 1 <= n <= most)


def _load(sizer: Sizer, speedometer: Speedometer | None, users: int, limits: Limits) -> Load:
    layout = sizer.lay_out(users=users)
    return Load(
        users,
        layout.total(lambda use: use.buffers.weights_mib),
        layout.total(lambda use: use.buffers.cache_mib),
        layout.total(lambda use: use.buffers.compute_mib + use.scratch_mib),
        users <= limits.users,
        speedometer.rate(layout.setup, layout.config, "tg")[0] if speedometer else None,
    )


def _notes(situation: Situation, sizer: Sizer, layout: Layout) -> list[str]:
    setup, host, notes = layout.setup, layout.devices[HOST], []
    if not setup.model.is_known and not (sizer.checks and situation.found.engine.kind == "server"):
        notes.append(
            f"The memory formula does not know {setup.model.architecture}, so the cache may be far off. "
            "Only a llama-server's dry run can size it."
        )
    if not sizer.checks and setup.fixed.overrides:
        notes.append("Without a llama-server's dry run, -ot is followed only for experts and feed-forward weights.")
    if layout.fits and host.needed_mib + host.host_caches_mib > host.room_mib:
        notes += filter(None, [cache_limits(setup, layout.config, host.room_mib - host.needed_mib)[1]])
    return notes
