from tests.tuner.features.fetch.fixtures import bare_pc, github

__all__ = ["bare_pc", "github"]
