import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_gradients, random_histories, random_model, setup, whole_batch
from hypothesis import given
from hypothesis import strategies as st
from reference import OUR_MODELS, gru, sas_encoder
from torch.utils._python_dispatch import TorchDispatchMode

from recbole_cdsr import CDSRError
from recbole_cdsr.data.batch import Packing
from recbole_cdsr.model import kernels, losses
from recbole_cdsr.model.encoders import GRU, SASEncoder, SASSettings
from recbole_cdsr.model.rows import sampled_scores

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
lengths = st.lists(st.integers(1, 9), min_size=1, max_size=6)


def leaves(*shapes, dtype=torch.float64):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def operations(compute):
    """The result, and the names of the operations that gave it."""
    names = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            names.add(operation.name())
            return operation(*arguments, **(keywords or {}))

    with Recorder():
        return compute(), names


def assert_onednn_equals_plain(compute, inputs, **tolerance):
    with kernels.use_kernels("onednn"):
        fast, fast_operations = operations(compute)
    with kernels.use_kernels("plain"):
        plain, plain_operations = operations(compute)
    assert "mkldnn::_linear_pointwise" in fast_operations - plain_operations
    assert "aten::sparse_sampled_addmm" not in plain_operations
    assert_same_gradients(fast, plain, inputs, **{"rtol": 1e-3, "atol": 1e-4, **tolerance})


@needs_onednn
@pytest.mark.parametrize(("rows", "width"), [(3001, 48), (3001, 200), (1, 1)])
def test_linear(rows, width):
    x, weight, bias = inputs = leaves((rows, 96), (width, 96), (width,), dtype=torch.float32)
    assert_onednn_equals_plain(lambda: kernels.linear(x, weight, bias).square().mean(), inputs, rtol=1e-4, atol=1e-5)


@needs_onednn
@pytest.mark.parametrize("name", OUR_MODELS)
def test_each_model_has_the_same_loss_and_gradients_on_plain_kernels(name):
    config, dataset = setup(random_histories(0, 12, [300, 200]), [300, 200], name)
    model, batch = random_model(config, dataset, torch.float32, 0.05), whole_batch(config, dataset)

    def loss():
        torch.manual_seed(0)
        terms = model.calculate_loss(batch)
        return sum(terms.values()) if isinstance(terms, dict) else terms

    assert_onednn_equals_plain(loss, model.parameters())


def test_plain_dropout_is_torchs_and_the_choice_ends_with_its_block():
    def dropped(dropout):
        torch.manual_seed(0)
        return dropout(torch.ones(99))

    with kernels.use_kernels("plain"):
        assert torch.equal(dropped(kernels.Dropout()), dropped(torch.nn.Dropout()))
    assert not torch.equal(dropped(kernels.Dropout()), dropped(torch.nn.Dropout()))
    with pytest.raises(CDSRError, match="Did you mean 'plain'"), kernels.use_kernels("plane"):
        pass


def test_the_environment_chooses_the_kernels_outside_a_block(monkeypatch):
    monkeypatch.setenv("RECBOLE_CDSR_KERNELS", "plain")
    assert kernels.is_plain()
    with kernels.use_kernels("auto"):
        assert not kernels.is_plain()


@pytest.mark.parametrize("share", [0.1, 0.5, 0.7])
def test_dropout_drops_its_share_keeps_the_mean_and_follows_the_seed(share):
    dropout, ones = kernels.Dropout(share), torch.ones(501, 333)
    torch.manual_seed(0)
    dropped = dropout(ones)
    assert (dropped == 0).float().mean() == pytest.approx(share, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.02)
    assert not torch.equal(dropout(ones), dropped)
    torch.manual_seed(0)
    assert torch.equal(dropout.added_to(ones, ones), 1 + dropped)
    assert torch.equal(dropout.eval()(ones), ones)


@given(st.integers(1, 8), st.integers(1, 12), st.integers(1, 12))
def test_sampled_scores_with_repeated_items(rows, items, count):
    queries, table = inputs = leaves((rows, 5), (items, 5))
    chosen = torch.randint(items, (rows, count))
    fast, plain = sampled_scores(queries, table, chosen), (queries @ table.T).gather(1, chosen)
    assert_same_gradients(fast.sin().sum(), plain.sin().sum(), inputs)


def test_a_target_without_negatives_has_no_loss():
    queries, table = leaves((2, 4), (5, 4))
    found = losses.sampled_softmax(queries, table, torch.tensor([1, 2]), torch.tensor([[0, 0], [3, 4]]), 0.5)
    torch.testing.assert_close(
        found, torch.stack([found.new_zeros(()), -(table[2:] @ queries[1] * 2).log_softmax(0)[0]])
    )


@pytest.mark.parametrize(("rows", "scale"), [(0, 1), (100, 1), (100, 300)])
def test_full_softmax_in_chunks(rows, scale, monkeypatch):
    monkeypatch.setattr(losses, "_LOGITS_PER_CHUNK", 1)
    queries, table = inputs = leaves((rows, 6), (20, 6))
    targets = torch.randint(20, (rows,))
    plain = F.cross_entropy(scale * queries @ table.T, targets, reduction="sum")
    assert_same_gradients(0.3 * losses.full_softmax(scale * queries, table, targets), 0.3 * plain, inputs)


@needs_onednn
def test_full_softmax_at_a_size_that_uses_the_fast_products():
    queries, table = inputs = leaves((1100, 16), (9000, 16), dtype=torch.float32)
    targets = torch.randint(9000, (1100,))
    assert_onednn_equals_plain(lambda: losses.full_softmax(queries, table, targets), inputs)


@pytest.mark.parametrize(("causal", "positions"), [(True, "from_start"), (False, "from_end")])
@given(lengths)
def test_packed_attention_encoder(causal, positions, sizes):
    (x,), packing = leaves((sum(sizes), 8)), Packing(torch.tensor(sizes))
    encoder = (
        SASEncoder(SASSettings(embedding_size=8, n_heads=2, n_layers=2, positions=positions), 9, causal).double().eval()
    )
    plain = torch.cat([sas_encoder(encoder, sequence, causal) for sequence in x.split(sizes)])
    torch.testing.assert_close(encoder(x, packing, last_only=True), plain[packing.last])
    assert_same_gradients(encoder(x, packing).sin().sum(), plain.sin().sum(), [x, *encoder.parameters()])


@given(lengths)
def test_packed_gru(sizes):
    (x,), module = leaves((sum(sizes), 4)), GRU(4).double()
    plain = torch.cat([gru(module, sequence) for sequence in x.split(sizes)])
    assert_same_gradients(
        module(x, Packing(torch.tensor(sizes))).sin().sum(), plain.sin().sum(), [x, *module.parameters()]
    )
