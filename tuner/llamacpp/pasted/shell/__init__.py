"""As much of bash, PowerShell and cmd as people's launchers use. Text is only ever read here, and never run.

`syntax` finds the statements of a script, and `lexer` the words of one command. `bash`, `cmd` and `powershell` work out
variables and conditions, and `assignments` sets variables. Whatever they do not understand is marked as unknown in the
`Reading`, which matters only if it reaches the command of llama-server.
"""
