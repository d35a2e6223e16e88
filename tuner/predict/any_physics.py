"""Lets one speed model learn from sessions, and predict, across models, machines and numbers of users."""

import functools
from dataclasses import dataclass, replace

from tuner.core.knobs import Config
from tuner.predict.physics import TERMS, Description, Physics, Segment


@dataclass(frozen=True, kw_only=True)
class Situated(Config):
    """A configuration that carries its model, machine and users, so that one speed model can serve them all."""

    plain: Config
    physics: Physics
    scales: tuple[float, ...] = (1.0,) * len(TERMS)


class AnyPhysics(Physics):
    def __init__(self) -> None:
        self.describe = functools.cache(self._describe)

    def _describe(self, segment: Segment) -> Description:
        situated = segment.config
        assert isinstance(situated, Situated)
        plain = situated.physics.describe(replace(segment, config=situated.plain))
        terms = (max(term * scale, 1e-15) for term, scale in zip(plain.terms, situated.scales, strict=True))
        return replace(plain, terms=tuple(terms), identity=hash((plain.identity, situated.physics)))
