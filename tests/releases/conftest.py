from tests.releases.fixtures import bare_pc, github

__all__ = ["bare_pc", "github"]
