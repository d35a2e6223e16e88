"""Memory and speed, worked out without running anything."""
