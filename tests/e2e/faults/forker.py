"""For each line of input, tunes or resumes in a forked process, which spares every run its imports."""

import json
import os
import sys

from tests.support.runs import small_options
from tuner import events
from tuner.tuning.runs import resume, tune


def run(model, server, session_id):
    print("pid", os.getpid(), flush=True)
    options = small_options(model, server, budget=30, use_earlier_sessions=False)
    for event in resume(session_id, budget=30) if session_id else tune(options):
        if isinstance(event, events.TrialEnded):
            print("trial", event.trial.number, flush=True)
        elif not isinstance(event, events.Sampled | events.SpeedSeen):
            print("event", type(event).__name__, flush=True)


if __name__ == "__main__":
    for line in sys.stdin:
        if not (pid := os.fork()):
            run(*json.loads(line))
            os._exit(0)
        # Not reaped yet, so that its id cannot pass to another process while the test may still signal it.
        ending = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        print("\nover", ending.si_status, flush=True)
