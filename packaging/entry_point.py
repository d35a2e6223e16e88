"""What the installed `gguf-tuner` command runs. The wheel holds this file as `gguf_tuner_app/__init__.py`.

The packages `app`, `widgets` and `resources` are installed beside it, and not at the top of the environment, where they
would hide a user's own folders of those names. Only the app's own process can import them.
"""

import sys
from pathlib import Path


def make_packages_importable() -> None:
    """Put the app's packages first on the import path. An editable install has them on it already."""
    sys.path.insert(0, str(Path(__file__).parent))


def main() -> int:
    make_packages_importable()
    import app.main

    return app.main.main()
