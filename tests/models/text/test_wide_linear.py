import pytest
import torch
from torch import nn

from heedmap.models.backbones.hugging_face.wide_linear import _Redirect


@pytest.mark.parametrize("rows", [3, 40])
@pytest.mark.parametrize("bias", [True, False])
def test_outputs_and_batched_gradients_equal_the_stock_layer(rows, bias):
    torch.manual_seed(0)
    layer = nn.Linear(300, 500, bias=bias).requires_grad_(False)
    states, slopes = torch.randn(rows, 2, 300).transpose(0, 1).requires_grad_(), torch.randn(7, 2, rows, 500)
    with _Redirect():
        ours = layer(states)
    assert "FrozenLinear" in ours.grad_fn.name()
    torch.testing.assert_close(ours.relu_(), layer(states).relu(), atol=1e-5, rtol=0)
    (found,) = torch.vmap(lambda slope: torch.autograd.grad(ours, states, slope, retain_graph=True))(slopes)
    torch.testing.assert_close(found, (slopes * (ours > 0)) @ layer.weight, atol=1e-5, rtol=0)


def test_a_layer_that_is_learning_keeps_its_gradients():
    layer = nn.Linear(300, 500)
    with _Redirect():
        layer(torch.ones(40, 300)).sum().backward()
    assert (layer.weight.grad == 40).all()
