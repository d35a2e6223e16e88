"""Having both: reading a prompt under one command, and generating under another."""
