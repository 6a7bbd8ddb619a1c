import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from mulligan.models import attention


@pytest.mark.parametrize("window", [None, 7])
@pytest.mark.parametrize("queries", [1, 11, 23])
def test_attention_by_products_has_the_values_and_gradients_of_torchs_own(monkeypatch, window, queries):
    monkeypatch.setattr(attention, "BLOCK", 4)
    monkeypatch.setattr(attention, "is_faster_by_products", lambda query: True)
    torch.manual_seed(queries)
    states = [torch.randn(1, heads, count, 8, requires_grad=True) for heads, count in ((6, queries), (2, 23), (2, 23))]
    behind = torch.arange(23 - queries, 23)[:, None] - torch.arange(23)
    seen, direction = (behind >= 0) & (behind < (window or 23)), torch.randn(1, 6, queries, 8)
    ours = attention.attend_in_blocks(*states, {"sliding_window": window, "scaling": 0.5})
    stock = scaled_dot_product_attention(*states, seen, scale=0.5, enable_gqa=True)
    torch.testing.assert_close(ours, stock)
    torch.testing.assert_close(*(torch.autograd.grad(one, states, direction) for one in (ours, stock)))
