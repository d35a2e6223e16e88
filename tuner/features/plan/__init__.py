"""Says what some users at some context need, without loading a model.

`planning.plan` is the way in. It describes what is planned for (`scenario`), sizes the memory (`memory`, `dry_runs`,
`limits`), predicts the speed (`speed`, `request_time`), and looks for what would help (`improvements`). The window
imports `records` and `what_if` as it starts, so neither may import SciPy.
"""
