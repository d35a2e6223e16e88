"""requirements.py PROJECT...: prints what the projects depend on, apart from each other."""

import re
import sys
import tomllib
from pathlib import Path


def name_of(requirement: str) -> str:
    """Return the name of the package that a requirement asks for, normalised as PEP 503 says."""
    name = re.split(r"[^\w.-]", requirement)[0]
    return re.sub(r"[-_.]+", "-", name).lower()


def requirements(folders: list[Path]) -> list[str]:
    projects = [tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"] for folder in folders]
    own = {name_of(project["name"]) for project in projects}
    return [needed for project in projects for needed in project["dependencies"] if name_of(needed) not in own]


if __name__ == "__main__":
    print(*requirements([Path(folder) for folder in sys.argv[1:]]), sep="\n")
