import threading

from heedmap.app.workbench.worker import RESULTS_KEPT, Jobs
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
