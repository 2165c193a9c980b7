"""What happens past a limit of size. Each test lowers the limit, so that a small case reaches it."""

import numpy as np
import pytest
import torch

import heedmap
from heedmap import InputError
from heedmap.models.batch import summary
from heedmap.models.batch.summary import Summary
from heedmap.models.tasks.graph import model as graph_model
from tests.cases import qa
from tests.cases.chat import tiny_chat
from tests.cases.graph import own
from tests.models.chat.test_cited_answers import GIVEN
from tests.models.graph.test_explanations import DATA, whole


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_large_model_stays_in_its_own_precision_and_is_never_copied(dtype, tmp_path, monkeypatch):
    network, tokenizer = tiny_chat()
    for part in (network.to(dtype), tokenizer):
        part.save_pretrained(tmp_path)
    monkeypatch.setattr("heedmap.models.backbones.hugging_face.loading.LARGEST_WIDENED", 0)
    model = heedmap.load(tmp_path)
    assert model.network.dtype == dtype
    for inputs in (GIVEN, {"source": "It is", "max_tokens": 2}):
        study = model.study(**inputs)
        assert study.model.network is model.network
        assert any("half precision" in warning for warning in study.explain(check=False).warnings)


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("layer", ["gat", "gatv2"])
def test_the_neighbourhood_gives_what_the_whole_graph_gives(layer, depth, monkeypatch):
    model = own(layer=layer, depth=depth)
    expected = whole(model).softmax(dim=1)
    found = [list(model.predict(graph=DATA, node=node).probabilities.values()) for node in range(DATA.num_nodes)]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    monkeypatch.setattr(graph_model, "EDGES_AT_ONCE", 12)
    np.testing.assert_allclose(graph_model.NodePredictions(model, DATA).probabilities, expected, atol=1e-5)


def test_a_neighbourhood_over_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(graph_model, "MAX_NEIGHBOURHOOD_EDGES", 10)
    with pytest.raises(InputError, match="over the limit of 10"):
        own().explain(graph=DATA, node=0)


def test_a_summary_past_its_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(summary, "MOST_RESULTS", 1)

    with pytest.raises(InputError, match="has 2 results"):
        Summary.of(heedmap.batch(qa.qanet(), [qa.INPUTS] * 2, tmp_path, method="gradient"))
