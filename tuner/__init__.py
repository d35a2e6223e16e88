"""GGUF Tuner's Python API. The names in `__all__` are public, and docs/python.md is their reference.

for event in tuner.tune(tuner.Options(model="model.gguf", ctx=16384)):
    if isinstance(event, tuner.events.Finished):
        print(event.result.headline, event.result.argv)
"""

import lazy_loader

# Importing everything at once would slow the start of the window and of every embedded trial.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
