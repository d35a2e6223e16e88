from tests.support.window_fixtures import (
    bridge,
    imagined_pc,
    no_leaks,
    open_window,
    sqlite_on_the_windows_thread,
    themed,
)

__all__ = ["bridge", "imagined_pc", "no_leaks", "open_window", "sqlite_on_the_windows_thread", "themed"]
