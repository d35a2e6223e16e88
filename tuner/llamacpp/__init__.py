"""llama.cpp's language: its flags, commands, logs and rules of placement. Nothing here starts a process."""
