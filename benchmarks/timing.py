"""Run each contender in a fresh process, and print them side by side."""

import json
import os
import resource
import subprocess
import sys
import time


def timed(work):
    """Give what `work()` returns, with its seconds and this process's peak memory added."""
    started = time.perf_counter()
    result = work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"seconds": time.perf_counter() - started, "peak_mb": peak, **result}


def in_fresh_process(module, *arguments):
    """Run ``python -m module --child arguments``, and read the JSON on its last line."""
    command = [sys.executable, "-m", module, "--child", *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


def compare(module, case, contenders):
    """Time each contender on one case; ratios are to the first."""
    first = None
    for name in contenders:
        result = in_fresh_process(module, case, name)
        first = first or result
        figures = "  ".join(f"{key} {value:.4g}" for key, value in result.items())
        print(
            f"{case:10} {name:22} {result['seconds'] / first['seconds']:6.2f}x  {figures}",
            flush=True,
        )


def main(module, cases, run):
    """Dispatch a benchmark's command line. `cases` maps each case to its contenders."""
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(run(*sys.argv[2:])))
        return
    for case in sys.argv[1:] or cases:
        name, _, chosen = case.partition(":")
        compare(module, name, chosen.split(",") if chosen else cases[name])
