"""Runs checks on every rank of a job, on a node that need not have pytest."""

import traceback
from unittest import SkipTest


def run_checks(rank, *checks):
    """Goes on after a failure, prints what each check returns, and gives the exit status."""
    passed, failed = 0, []
    for check in checks:
        try:
            note = check()
            passed += 1
        except SkipTest as reason:
            note = f"left out, since {reason}"
        except Exception:
            note = "FAILED"
            failed.append(check.__name__)
            print(f"On rank {rank}:", traceback.format_exc(), flush=True)
        if rank == 0:
            print(f"{check.__name__}: {note or 'passed'}", flush=True)
    if rank == 0 or failed:
        print(f"rank {rank}: {passed} right, {len(failed)} failed", *failed, flush=True)
    return 1 if failed else 0
