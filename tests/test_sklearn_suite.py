"""scikit-learn's own tests of `GridSearchCV`, run against our class."""

import importlib.util
import sys
from pathlib import Path
from unittest import mock

import pytest
import sklearn.model_selection

from skhpo import ProgressiveGridSearchCV

EXTRA_KEYS = "cv_results_ has the keys trial, status and n_splits_run too"
# What else these assert is covered in test_grid_search.py.
EXPECTED_FAILURES = {
    "test_grid_search_cv_results": EXTRA_KEYS,
    "test_custom_run_search": EXTRA_KEYS,
}


def _load_patched_suite():
    path = Path(sklearn.model_selection.__file__).parent / "tests" / "test_search.py"
    spec = importlib.util.spec_from_file_location("sklearn_search_suite", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with mock.patch.object(sklearn.model_selection, "GridSearchCV", ProgressiveGridSearchCV):
        spec.loader.exec_module(module)
    return module


suite = _load_patched_suite()
globals().update({name: test for name, test in vars(suite).items() if name.startswith("test_")})


@pytest.fixture(autouse=True)
def _mark_expected_failures(request):
    if reason := EXPECTED_FAILURES.get(request.node.name):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))


def test_the_suite_runs_against_our_class():
    assert suite.GridSearchCV is ProgressiveGridSearchCV
