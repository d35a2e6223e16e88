"""One package or module for each further thing that a user asks for. None imports another."""
