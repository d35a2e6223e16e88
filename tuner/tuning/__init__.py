"""One whole tuning, and what is read from a finished one."""
