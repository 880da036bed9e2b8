"""The command line of the Keras benchmarks: each contender runs in a fresh process.

A benchmark takes ``case`` or ``case:contender,contender`` any number of times, and compares every
contender with the first. ``name@jax`` runs on that Keras back end, and a name with ``cached`` in it
has JAX's compilation cache on, empty at first. ``other`` is skhpo from the checkout ``--other``.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import timing


def main(module, cases, run, describe):
    """Print a Markdown table, a few rows as each case ends.

    `cases` maps each case to its contenders. ``run(case, contender, options)`` gives a result, and
    ``describe(result, first_result)`` the cells of its row.
    """
    if sys.argv[1:2] == ["--child"]:
        case, contender, options = sys.argv[2:]
        print(json.dumps(_run(run, case, contender, argparse.Namespace(**json.loads(options)))))
        return
    parser = argparse.ArgumentParser(f"python -m {module}", description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    parser.add_argument("--other", help="another checkout of skhpo")
    parser.add_argument("--only", help="the contenders of every case, with commas between")
    parser.add_argument("--seeds", type=int, help="where a benchmark repeats its searches")
    parser.add_argument("--seconds", type=float, help="where a benchmark has a time limit")
    options, has_header = parser.parse_args(), False
    for asked in options.cases:
        case, _, chosen = asked.partition(":")
        names = chosen.split(",") if (chosen := chosen or options.only) else cases[case]
        if "other" in names and not (options.other and Path(options.other, "skhpo").is_dir()):
            parser.error("The contender 'other' needs --other with the root of a checkout.")
        first = None
        for name in names:
            result = timing.in_fresh_process(module, case, name, json.dumps(vars(options)))
            first = first or result
            row = {"Case": case, "Contender": name, **describe(result, first)}
            if not has_header:
                print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
                has_header = True
            print("|", " | ".join(row.values()), "|", flush=True)


def _run(run, case, contender, options):
    """Keras and skhpo must not have been imported yet."""
    name, _, backend = contender.partition("@")
    os.environ["KERAS_BACKEND"] = backend or "tensorflow"
    if name == "other":
        sys.path.insert(0, str(Path(options.other).resolve()))
        name = "skhpo"
    with tempfile.TemporaryDirectory() as folder:
        if "cached" in name:
            os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
            os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        return run(case, name, options)
