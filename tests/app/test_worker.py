import threading

from heedmap.app.workbench import worker
from heedmap.app.workbench.worker import RESULTS_KEPT, Job, Jobs, WarmUp
from heedmap.attribution import progress


def endless():
    while not threading.Event().wait(0.001):
        progress.report("Working", 0, 1)


def test_a_job_stops_when_its_page_no_longer_asks_for_it():
    jobs = Jobs()
    left, kept = jobs.get("left", endless), jobs.get("kept", endless)
    jobs.begin_run()
    assert jobs.get("kept", endless) is kept
    jobs.drop_unwanted()
    assert left.finished.wait(30) and not kept.finished.is_set()
    jobs.forget("kept")
    assert kept.finished.wait(30)


def test_only_the_latest_results_are_kept():
    jobs = Jobs()
    for key in range(RESULTS_KEPT + 1):
        jobs.get(key, lambda key=key: f"result {key}").finished.wait()
    assert (jobs.finished(0), jobs.finished(1)) == (None, "result 1")


def test_work_waits_for_the_warm_up_which_never_starts_beside_other_work(monkeypatch):
    importing, release = threading.Event(), threading.Event()
    monkeypatch.setattr(worker, "SLOW_TO_IMPORT", ["a_slow_module"])
    monkeypatch.setattr(worker, "_running", set())
    monkeypatch.setattr(worker, "import_module", lambda name: name == "pandas" or (importing.set(), release.wait(30)))
    busy = Job(endless)
    WarmUp.start_if_idle()
    assert worker._running == {busy}
    busy.cancel()
    busy._thread.join()

    WarmUp.start_if_idle()
    assert importing.wait(30)
    job = Job(release.is_set)
    assert not job.finished.wait(0.05)
    release.set()
    assert job.wait() is True
