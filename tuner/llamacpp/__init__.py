"""llama.cpp's language: its flags, commands, logs and rules of placement. Nothing here starts a process.

- Flags: `flags.toml` and `flag_table` say what is known of each, `flags` parses them, and `translation` rewrites them
  for another build. `secrets` keeps keys out of them.
- Commands that come in: `pasted` reads a text, and `running_servers` a process. `file_paths` finds their files, and
  `context_size` works out their context. `fixed_flags` and `own_command` sort their flags.
- What a server gets besides its command: `config_files`, `flag_variables` and `variables`.
- Commands that go out: `argv` makes the words, `network_exposure` guards them, and `shells` quotes them.
- What llama.cpp does with them: `placement`, `gpu_matching` and `log`.
"""
