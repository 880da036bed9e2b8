"""The search itself, for every front end: `run(evaluator, lattice, options)` gives an outcome."""
