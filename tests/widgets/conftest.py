from tests.support.window_fixtures import no_leaks, sqlite_on_the_windows_thread

__all__ = ["no_leaks", "sqlite_on_the_windows_thread"]
