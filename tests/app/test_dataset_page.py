"""The runs that the Data set page keeps."""

import json
from unittest.mock import patch

import pytest

import heedmap
from heedmap.app.views.dataset import summary_report
from heedmap.app.workbench.pages.dataset import _run
from heedmap.app.workbench.worker import WorkspaceJob, WorkspaceJobs
from heedmap.app.workspace import Workspace
from heedmap.attribution import progress
from heedmap.attribution.methods import attribute
from heedmap.models.batch.findings import STAGE as TESTING
from heedmap.models.batch.folder import Batch
from heedmap.models.batch.run import PREDICTING, STAGE
from heedmap.models.batch.summary import Summary
from heedmap.models.data.files.source import Upload
from tests.models.batch.reviews import judge, reviews, verified

FILE = Upload("reviews.jsonl", "\n".join(map(json.dumps, reviews(40, ["verified"]))).encode())
SETTINGS = {"method": "auto"}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return heedmap.batch(judge(verified), FILE, tmp_path_factory.mktemp("whole"))


def kept_run(folder, begun=None, stop_in=None):
    """The item of a run whose user presses Stop after a dozen rows of a stage."""
    job, workspace = WorkspaceJob("run", "classify", "reviews", "", can_stop=True), Workspace(folder)

    def write(draft, job):
        with progress.listening(lambda stage, done, _: job.stop() if stage == stop_in and done > 12 else None):
            _run(judge(verified), FILE, SETTINGS, begun, draft, job)

    WorkspaceJobs(workspace).start(job, write).wait()
    return workspace.items()[-1]


@pytest.mark.parametrize("stage", [PREDICTING, STAGE, TESTING])
def test_a_stopped_run_is_finished_from_where_it_was_and_gives_what_an_unbroken_one_does(stage, whole, tmp_path):
    begun = kept_run(tmp_path, stop_in=stage)
    stopped = Batch.open(begun.folder)
    had, done = stopped.content_sha256(), stopped.results()["method"].count()

    with patch("heedmap.models.batch.job.attribute", wraps=attribute) as explained:
        finished = kept_run(tmp_path, begun)

    batch = Batch.open(finished.folder)
    assert begun.details["stopped"] and not finished.details["stopped"] and not batch.manifest["notes"]
    assert explained.call_count == 40 - done and (done > 0) == (stage != PREDICTING)
    assert batch.results()["summary"].equals(whole.results()["summary"])
    assert batch.findings()["summary"].equals(whole.findings()["summary"]) and batch.findings()["confirmed"].any()
    assert Batch.open(begun.folder).content_sha256() == had
    assert Workspace(tmp_path).items() == [finished] and finished.name == begun.name
    assert (begun.details["summary"], finished.details["summary"]) == (f"{done or 'no'} inputs", "40 inputs")


@pytest.mark.parametrize("stage", [PREDICTING, STAGE])
def test_figures_of_only_some_inputs_do_not_pass_for_the_data_sets(stage, tmp_path):
    stopped = Batch.open(kept_run(tmp_path, stop_in=stage).folder)

    caution = f"these figures are of {stopped.count()} of them alone"
    for told in (repr(stopped), summary_report(Summary.of(stopped))):
        assert (caution in told) == (stopped.count() < 40) == (stage == PREDICTING)
