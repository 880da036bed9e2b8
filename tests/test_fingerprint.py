import abc
import functools
import importlib
import pickle
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skhpo.fingerprint import Opaque, fingerprint, walk
from skhpo.fingerprint.libraries import Library, library_of


def cell(source):
    """Run `source` as a notebook would, and give its `f`."""
    scope = {"__name__": "__main__"}
    exec(textwrap.dedent(source), scope)
    return scope["f"]


EDITS = {
    "body": "def f(x): return x + {}",
    "default": "def f(x, k={}): return x + k",
    "keyword default": "def f(x, *, k={}): return x + k",
    "global": "K = {}\ndef f(x): return x + K",
    "global in a comprehension": "K = {}\ndef f(x): return [K for _ in x]",
    "global array": "import numpy as np\nW = np.full(3, {})\ndef f(x): return x @ W",
    "helper's helper": "def h(): return {}\ndef g(): return h()\ndef f(): return g()",
    "closure": "def make(k): return lambda: k\nf = make({})",
    "partial": "import functools\nf = functools.partial(max, {})",
    "cached helper": "import functools\n@functools.cache\ndef g(): return {}\nf = lambda: g()",
    "decorated": "import contextlib\n@contextlib.contextmanager\ndef f(): yield {}",
    "function attribute": "def f(): return f.k\nf.k = {}",
    "inherited method": "class A:\n def m(self): return {}\nclass B(A): pass\nf = B()",
    "property": "class A:\n p = property(lambda self: {})\nf = A()",
    "metaclass": "class M(type):\n def m(cls): return {}\nclass f(metaclass=M): pass",
    "slots": "class A:\n __slots__ = ['k']\nf = A(); f.k = {}",
    "dataclass": "from dataclasses import dataclass\n@dataclass\nclass f:\n k: int = {}",
    "named tuple": "from collections import namedtuple\nf = namedtuple('A', 'k')({})",
    "enum": "import enum\nclass A(enum.Enum):\n K = {}\ndef f(): return A.K.value",
    "state hidden from pickle": "class A:\n def __getstate__(self): pass\nf = A(); f.k = {}",
    "vectorize": "import numpy as np\nf = np.vectorize(lambda x: x + {})",
    "set in a cycle": "class A: pass\nf = A(); f.k = {}; f.peers = set([f, A()])",
    "long list": "f = [0.5] * 1000 + [{}]",
    "random state": "import numpy as np\nf = np.random.default_rng({})",
}


@pytest.mark.parametrize("source", EDITS.values(), ids=EDITS)
def test_an_edit_changes_the_digest_and_a_rerun_does_not(source):
    first, rerun, edited = (fingerprint(cell(source.format(k))) for k in (1, 1, 2))
    assert first == rerun != edited


def test_comments_moved_lines_and_unrelated_globals_change_nothing():
    plain = cell("def f(x): return x + 1")
    moved = cell("OTHER = 3\n\n# a note\ndef f(x):\n    return (x +\n 1)  # one more")
    assert fingerprint(plain) == fingerprint(moved)


def test_digests_agree_between_processes():
    script = f"""
from skhpo.fingerprint import fingerprint
import pandas as pd
from sklearn.svm import SVC
for source in {list(EDITS.values())!r}:
    scope = {{"__name__": "__main__"}}
    exec(source.format(1), scope)
    print(fingerprint(scope["f"]))
print(fingerprint([SVC(), {{"a", "b", "c"}}, pd.DataFrame({{"a": ["x", None]}})]))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    here = [cell(source.format(1)) for source in EDITS.values()]
    here.append([SVC(), {"c", "b", "a"}, pd.DataFrame({"a": ["x", None]})])
    assert run.stdout.split() == [fingerprint(f) for f in here]


@pytest.fixture
def write_package(tmp_path, monkeypatch):
    def unload():
        for name in [name for name in sys.modules if name.startswith("mine")]:
            del sys.modules[name]

    def write(k, unrelated=0):
        (tmp_path / "mine").mkdir(exist_ok=True)
        (tmp_path / "mine/__init__.py").write_text("def g():\n from .sub import h\n return h()")
        (tmp_path / "mine/sub.py").write_text(f"U = {unrelated}\ndef h(): return {k}")
        unload()
        importlib.invalidate_caches()

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    unload()


@pytest.mark.parametrize(
    "source",
    [
        "import mine.sub\ndef f(): return mine.sub.h()",
        "from mine.sub import h\ndef f(): return h()",
        "def f():\n import mine.sub\n return mine.sub.h()",
        "def f():\n import mine.sub as s\n return s.h()",
        "def f():\n from mine import sub as s\n return getattr(s, 'h')()",
        "import mine\ndef f(): return mine.g()",
        "from mine import sub\ndef f(): return getattr(sub, 'h')()",
        "from mine import sub\ndef g(m): return m.h()\ndef f(): return g(sub)",
        "from mine import sub\ndef f(m=sub): return m.h()",
        "import joblib, mine.sub\nf = joblib.wrap_non_picklable_objects(mine.sub.h)",
        "import skhpo, mine.sub\nf = skhpo.ProgressiveGridSearch(mine.sub.h, {})",
    ],
)
def test_an_edit_in_the_users_own_module_counts_however_it_is_imported(write_package, source):
    digests = []
    for k in (1, 1, 2):
        write_package(k)
        digests.append(fingerprint(cell(source)))
    assert digests[0] == digests[1] != digests[2]


def test_what_the_code_cannot_name_in_the_users_module_does_not_count(write_package):
    digests = set()
    for unrelated in (0, 1):
        write_package(1, unrelated)
        digests.add(fingerprint(cell("import mine.sub\ndef f(): return mine.sub.h()")))
    assert len(digests) == 1


def test_the_versions_of_the_libraries_reached_count():
    f = cell("def f(x):\n import pandas\n return pandas.Series(x)")
    found = {obj for obj, _ in walk([f, SVC]) if isinstance(obj, Library)}
    assert Library("pandas", pd.__version__) in found
    assert "sklearn" in {library.name for library in found}


@pytest.mark.parametrize("folder", ["site-packages", "any-target"])
def test_a_package_reinstalled_from_a_folder_under_the_same_version_is_another(tmp_path, folder):
    site = tmp_path / folder
    (info := site / "ours-0.1.dist-info").mkdir(parents=True)
    (site / "ours.py").write_text("")
    (info / "METADATA").write_text("Name: ours\nVersion: 0.1\n")
    (info / "direct_url.json").write_text('{"url": "file:///ours", "dir_info": {}}')
    script = f"""
import runpy, sys
sys.path.insert(0, {str(site)!r})
import ours
print(runpy.run_path({sys.modules[library_of.__module__].__file__!r})["library_of"]("ours").version)
"""
    versions = []
    for file_hash in "ab":
        (info / "RECORD").write_text(f"ours.py,sha256={file_hash},0\n")
        versions.append(subprocess.check_output([sys.executable, "-c", script], text=True))
    assert versions[0] != versions[1]
    assert all(version.startswith("0.1+") for version in versions)


def test_a_method_patched_into_a_library_class_counts(monkeypatch):
    before = fingerprint(SVC())
    monkeypatch.setattr(SVC, "predict", lambda self, X: 0)
    assert fingerprint(SVC()) != before


def test_a_class_that_claims_a_librarys_module_is_still_read():
    made = [abc.ABCMeta("A", (), {"__module__": "abc", "m": m}) for m in (lambda: 1, lambda: 2)]
    assert fingerprint(made[0]) != fingerprint(made[1])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def f(x): return eval(x)", "f uses eval"),
        ("def f(x): return globals()[x]", "f uses globals"),
        ("rows = (i for i in [1])\ndef f(): return next(rows)", "generator"),
        ("import numpy as np\nf = np.frompyfunc(lambda x: x, 1, 1)", "frompyfunc"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(source, cause):
    with pytest.raises(Opaque, match=cause):
        fingerprint(cell(source))


def test_skipping_what_cannot_be_read_keeps_the_rest_of_the_function():
    found = [obj for obj, _ in walk(cell("K = 'kept'\nf = lambda: eval(K)"), skip_opaque=True)]
    assert "kept" in found
    assert any(isinstance(obj, Opaque) for obj in found)


def test_locks_and_logs_are_no_obstacle_but_an_open_input_is(tmp_path):
    with open(tmp_path / "log", "w") as log, open(tmp_path / "log") as source:
        assert fingerprint([threading.Lock(), log]) == fingerprint([threading.Lock(), log])
        with pytest.raises(Opaque, match="open file"):
            fingerprint(source)


def test_the_layout_of_data_in_memory_does_not_count():
    X = np.arange(24.0).reshape(6, 4)
    assert (
        fingerprint(X) == fingerprint(np.asfortranarray(X)) == fingerprint(np.repeat(X, 2, 0)[::2])
    )
    grown = pd.DataFrame({"a": X[:, 0]}).assign(b=X[:, 1])
    assert fingerprint(grown) == fingerprint(pd.DataFrame(X[:, :2], columns=["a", "b"]))
    unsorted = sp.csr_array(([2.0, 1.0], [1, 0], [0, 2]))
    assert fingerprint(unsorted) == fingerprint(sp.csr_array([[1.0, 2.0]]))
    assert not unsorted.has_sorted_indices
    tree = DecisionTreeClassifier(random_state=0).fit(X, [0, 1] * 3).tree_
    assert fingerprint(tree) == fingerprint(pickle.loads(pickle.dumps(tree)))


def test_any_difference_in_the_data_counts():
    X = np.arange(6).reshape(2, 3)
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    days = pd.Series(pd.date_range("2020", periods=2, tz="UTC"))
    masked = functools.partial(np.ma.array, X[0])
    variants = [
        *(X, X.T, X.reshape(3, 2), X.astype(float), X.view(np.uint64), X.astype(object)),
        *(X.tolist(), sp.csr_array(X), sp.csc_array(X), sp.csr_array(X + np.eye(2, 3, dtype=int))),
        *(masked(mask=[0, 0, 1]), masked(mask=[0, 1, 0]), np.zeros((0, 2)), np.zeros((2, 0))),
        *(frame, frame[["b", "a"]], frame.rename(columns={"a": "c"}), frame.set_axis([5, 6])),
        *(frame.assign(b=["x", None]), frame.assign(b=["x", "None"]), frame.astype({"a": "Int64"})),
        *(frame.assign(b=pd.Categorical(["x", "y"], order)) for order in (["x", "y"], ["y", "x"])),
        *(days, days.dt.tz_convert("Asia/Tokyo"), days + pd.Timedelta("1s")),
        *(pd.Series([2**60 + k, None], dtype="Int64") for k in (0, 1)),
        *(frame.set_index(["a", "b"]), frame.set_index(["b", "a"])),
    ]
    assert len({fingerprint(variant) for variant in variants}) == len(variants)


plain = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from([0.0, 1.0, "", "1", b"1"]),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner),
    max_leaves=4,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(plain, plain)
def test_plain_values_share_a_digest_only_if_they_are_the_same(one, other):
    assert (fingerprint(one) == fingerprint(other)) == (repr(one) == repr(other))
