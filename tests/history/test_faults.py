"""Real processes that are killed, race each other or run out of room. They fork, to be quick."""

import json
import os

import joblib
import pytest

from skhpo import History

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="these faults are made by POSIX")

PREAMBLE = """
    import json, os, random, resource, signal, time, warnings
    import joblib
    from skhpo import History, ProgressiveGridSearch, space

    def f(x, y):
        time.sleep(0.002)
        return (x - 0.3) ** 2 + y

    def search(n_trials, history="runs.joblib", **options):
        plane = {"x": space.Real(0, 1), "y": space.Real(0, 1)}
        options = {"n_trials": n_trials, "history": history, "strategy": "uniform"} | options
        return ProgressiveGridSearch(f, plane, **options).optimize()

    def spawn(work):
        if (pid := os.fork()) == 0:
            try:
                work()
                os._exit(0)
            finally:
                os._exit(1)
        return pid
"""


def test_a_kill_at_any_moment_loses_no_finished_trial(run_script, tmp_path):
    found = run_script(
        PREAMBLE
        + """
    def work():
        for n_trials in range(stored + 4, 10_000, 4):  # short searches, so that kills hit saves too
            search(n_trials, stop=lambda trials: os.pwrite(out, b"%6d" % len(trials), 0) < 0)

    search(1)
    rng, out, stored = random.Random(0), os.open("finished", os.O_RDWR | os.O_CREAT), 1
    for _ in range(20):
        pid = spawn(work)
        time.sleep(rng.uniform(0.01, 0.15))
        os.kill(pid, signal.SIGKILL)
        assert os.waitpid(pid, 0)[1] == signal.SIGKILL
        joblib.load("runs.joblib")
        before, stored = stored, len(History("runs.joblib").trials())
        assert stored >= max(before, int(os.pread(out, 6, 0) or 0))
    resumed, whole = search(stored + 5), search(stored + 5, history=None)
    columns = ["x", "y", "value"]
    assert resumed.search_summary()[columns].equals(whole.search_summary()[columns])
    print(json.dumps([stored, resumed.n_reused_]))
    """
    )
    stored, reused = json.loads(found)
    assert stored == reused > 1
    assert not list(tmp_path.glob("*.journal")) + list(tmp_path.glob("*.saving"))


def test_eight_writers_lose_nothing(run_script, path):
    run_script(
        PREAMBLE
        + """
    def work():
        for lap in range(3):
            search(10, History("runs.joblib", tags={"writer": writer}), random_state=lap)
            assert len(History("runs.joblib").experiments()) > lap
        search(20 + writer, History("runs.joblib", tags={"writer": -1}))

    pids = []
    for writer in range(8):
        pids.append(spawn(work))
    assert [os.waitpid(pid, 0)[1] for pid in pids] == [0] * 8
    """
    )
    stored = History(path).experiments()
    assert len(joblib.load(path)["experiments"]) == len(stored)
    own = stored[stored.tag_writer >= 0]
    assert own.groupby("tag_writer").n_trials.apply(list).tolist() == [[10, 10, 10]] * 8
    assert stored[stored.tag_writer < 0].n_trials.max() == 27


def test_a_full_disk_spares_the_old_file_and_the_results(run_script, path):
    run_script(
        PREAMBLE
        + """
    search(30)
    old = open("runs.joblib", "rb").read()
    expected = search(120, history=None).best_params_
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room, history in [(0, "new.joblib"), (0, "runs.joblib"), (len(old), "runs.joblib")]:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, unlimited[1]))
        with warnings.catch_warnings(record=True) as caught:
            found = search(120, history)
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        assert found.best_params_ == expected and len(found.search_summary()) == 120
        assert len(caught) == 2 and "could not be written" in str(caught[1].message)
        assert open("runs.joblib", "rb").read() == old
    assert 30 < search(120).n_reused_ < 120  # what the journal took before the disk was full
    """
    )
    assert History(path).experiments().n_trials.tolist() == [120]
