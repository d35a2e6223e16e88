from tests.support.window_fixtures import no_leaks, open_window, sqlite_on_the_windows_thread, themed

__all__ = ["no_leaks", "open_window", "sqlite_on_the_windows_thread", "themed"]
