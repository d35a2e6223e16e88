"""A plan as JSON. Its keys are a promise to scripts."""

from dataclasses import asdict
from typing import Any

from tuner.core.estimate import Estimate
from tuner.features.plan.figures import Plan, RequestTimes, TimedRequest
from tuner.records.trials import HOST
from tuner.tuning.preview import DeviceUse


def plan_report(plan: Plan) -> dict[str, Any]:
    devices = {name: _device(use) for name, use in plan.devices.items()}
    devices[HOST] |= {name: round(mib, 2) for name, mib in plan.host_caches._asdict().items()}
    on_gpu, speed = plan.limits_on_gpu, plan.speed
    return {
        "fits": plan.fits,
        "verdict": plan.verdict,
        "model": plan.model,
        "ctx": plan.ctx,
        "users": plan.users,
        "argv": list(plan.argv),
        "placement": "given" if plan.is_fixed else "fitted",
        "basis": "calculated",
        "dry_run": plan.dry_run,
        "devices": devices,
        "missing_mib": round(sum(use.missing_mib for use in plan.devices.values()), 2),
        "most_users": plan.limits.users,
        "longest_ctx": plan.limits.ctx,
        "on_gpu": on_gpu and {"most_users": on_gpu.users, "longest_ctx": on_gpu.ctx},
        "speed": speed
        and {
            "basis": "predicted",
            "calibrated_by": list(speed.sessions),
            "pp": _range(speed.pp),
            "tg": _range(speed.tg),
            "tg_when_full": _range(speed.tg_when_full),
            "text": plan.speed_text,
        },
        "by_users": [
            {
                "users": load.users,
                "fits": load.fits,
                "needed_mib": round(load.weights_mib + load.cache_mib + load.compute_mib, 2),
                "tg": _range(load.tg),
            }
            for load in plan.by_users
        ],
        "purchases": [
            {"id": each.id, "text": each.text, "mib": each.mib and round(each.mib, 2), "tg": _range(each.tg)}
            for each in plan.purchases
        ],
        "request_time": plan.request_times and _request_times(plan.request_times),
        "notes": [*plan.notes, *([] if speed else [plan.speed_text])],
    }


def _device(use: DeviceUse) -> dict[str, Any]:
    names = "scratch", "host_caches", "needed", "others", "reserve", "total", "missing"
    sizes = asdict(use.buffers) | {f"{name}_mib": getattr(use, f"{name}_mib") for name in names}
    return {name: round(mib, 2) for name, mib in sizes.items()} | {"description": use.name}


def _request_times(times: RequestTimes) -> dict[str, Any]:
    return {
        "basis": "predicted",
        "calibrated_by": list(times.sessions),
        "tuned_in": times.tuned_in,
        "argv": list(times.argv),
        **_timed(times.asked),
        "gen_tokens": times.request.gen,
        "cached_tokens": times.request.cached,
        "dominant": times.dominant,
        "sure": times.is_sure,
        "even_at_tokens": times.even_at,
        "verdict": times.verdict,
        "levers": [{"id": lever.id, "text": lever.text, "seconds": _short(lever.seconds)} for lever in times.levers],
        "by_prompt": [_timed(each) for each in times.by_prompt],
        "measured": [{"prompt_tokens": tokens, "reading_s": _short(seconds)} for tokens, seconds in times.measured],
    }


def _timed(timed: TimedRequest) -> dict[str, Any]:
    parts = {f"{part}_s": _short(seconds) for part, seconds in timed.parts.items()}
    return {"prompt_tokens": timed.prompt_tokens, **parts, "seconds": _range(timed.total)}


def _range(estimate: Estimate | None) -> dict[str, float] | None:
    return {name: _short(value) for name, value in asdict(estimate).items()} if estimate else None


def _short(value: float) -> float:
    return float(f"{value:.4g}")
