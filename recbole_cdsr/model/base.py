"""What every model is to the rest of the package."""

from collections.abc import Callable, Container, Mapping
from typing import Annotated, Any, ClassVar, Self, TypeVar

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from recbole.model.abstract_recommender import SequentialRecommender
from recbole.utils import InputType
from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Count, Rate, Settings, Width
from recbole_cdsr.data.batch import Histories, TrainBatch
from recbole_cdsr.data.batch_size import check_sequence_batches
from recbole_cdsr.data.dataloader import TrainDataLoader
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.bridge import bridge
from recbole_cdsr.model.kernels import linear
from recbole_cdsr.model.losses import Negatives

T = TypeVar("T")
_RECBOLE_SAMPLING = ("distribution", "alpha", "dynamic", "candidate_num")


class EmbeddingSettings(Settings):
    embedding_size: Width = 64
    """The width d."""
    dropout_prob: Rate = 0.2
    """Dropout on embeddings and hidden states."""


class AttentionSettings(EmbeddingSettings):
    n_layers: Annotated[Count, Field(le=64)] = 1
    """Encoder blocks."""
    n_heads: Count = 1
    """Attention heads. They must divide `embedding_size`."""
    attn_dropout_prob: Rate = 0.0
    """Dropout on attention weights."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.embedding_size % self.n_heads:
            raise ValueError(f"n_heads={self.n_heads} must divide embedding_size={self.embedding_size}.")
        return self


class NegativeSampling(Settings):
    sample_num: Annotated[Count, Field(le=16_384)]
    """Negatives for each target, drawn uniformly from its domain."""
    shared_by: Annotated[Count, Field(le=4096)] = 1
    """So many positions share each draw of negatives, which is several times faster than a draw for each."""

    def draw(self, batch: TrainBatch, slots: Tensor | slice = slice(None), domains: Tensor | None = None) -> Negatives:
        if self.shared_by == 1:
            return batch.negatives(self.sample_num, slots, domains)
        return batch.shared_negatives(self.sample_num, self.shared_by, slots, domains)

    @model_validator(mode="before")
    @classmethod
    def _recbole_spelling(cls, values: Any) -> Any:
        """RecBole's other keys are accepted where they describe what happens here."""
        if not isinstance(values, dict):
            return values
        uniform = str(values.get("distribution", "uniform")).lower() == "uniform"
        if not uniform or str(values.get("dynamic")).lower() == "true":
            raise ValueError("negatives are drawn uniformly from the target's domain, so give sample_num alone")
        return {"sample_num": 1} | {key: value for key, value in values.items() if key not in _RECBOLE_SAMPLING}


class CDSRModel(SequentialRecommender):
    """A model has two jobs: a loss for a batch, and scores for one domain's items given histories."""

    input_type = InputType.POINTWISE
    Settings: ClassVar[type[Any]] = EmbeddingSettings
    name: ClassVar[str]
    takes_new_histories: ClassVar[bool] = True
    """False for a model that needs a stored user's id."""
    needs_training: ClassVar[bool] = True
    """False for a model that is complete once it is built. It needs no parameter and no loss."""
    depends_on_seed: ClassVar[bool] = True
    """False for a model that comes out the same under every seed."""
    takes_text: ClassVar[bool] = False
    """True for a model whose ItemEncoders may read items' text."""
    scores_new_items: ClassVar[bool] = False
    """True if its scores also come from its ItemEncoders, so that text alone gives an item a place.

    Every weight with a row for each item must then be in one.
    """
    needs_relations: ClassVar[bool] = False
    """True for a model that reads `dataset.tables.relations`."""
    reconstructed: ClassVar[bool] = False
    """True for a model that was built from a description, without its authors' code or equations."""
    domain_count: ClassVar[int | None] = None
    """Set by a model that takes exactly so many domains."""
    thread_safe: ClassVar[bool] = False
    """True for a model whose loss changes no attribute, draws only from `data.randomness`, and is a mean over
    `loss_divisor`. Copies of it in an ensemble, or the halves of a batch, then train side by side.

    A subclass does not inherit it.
    """
    mergeable: ClassVar[bool] = False
    """True for a vector model whose copies can answer as one: see `merging`. A subclass does not inherit it."""
    train_loader: ClassVar[type[Any]] = TrainDataLoader
    reads_config: ClassVar[bool] = False
    """True for a user's class written for RecBole, whose settings are the keys that it reads: see `keys_read`."""
    seen_keys: ClassVar[frozenset[str]] = frozenset()
    summed_terms: Container[str] = ()
    """The terms of the loss that are sums over a batch, and not means. Workers add those up as they are."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = cls.__dict__.get("name", cls.__name__)
        cls.thread_safe = cls.__dict__.get("thread_safe", False)
        cls.mergeable = cls.__dict__.get("mergeable", False)
        bridge(cls)

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Settings that this model gives other defaults, under those in `properties/model/<name>.yaml`."""
        return {}

    @classmethod
    def check(cls, config: LayeredConfig, domains: list[str]) -> None:
        """Refuse, before any work, what this model cannot do."""
        if cls.domain_count not in (None, len(domains)):
            raise CDSRError(
                f"{cls.name} takes exactly {cls.domain_count} domains, and this data set has {len(domains)}: "
                f"{', '.join(domains)}."
            )

    @classmethod
    def check_data(cls, config: LayeredConfig, dataset: CDSRDataset) -> None:
        """The same, for what depends on the training events."""
        if cls.needs_training:
            check_sequence_batches(config, dataset)

    @classmethod
    def fixed_values(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """What the model's Config holds beside these settings."""
        return {}

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset)
        self.settings = config.model_settings
        self.catalogue = dataset.catalogue
        self.n_domains = len(dataset.catalogue.domains)
        self._frozen: dict[Any, Any] = {}
        self.register_load_state_dict_post_hook(lambda model, _: model.forget_what_was_kept())

    def calculate_loss(self, batch: TrainBatch) -> Tensor | dict[str, Tensor]:
        """The loss of a training `batch`: one number, or named terms that are summed and logged one by one."""
        raise NotImplementedError

    def loss_divisor(self, batch: TrainBatch) -> float:
        """What the batch's loss is a mean over. Workers weigh their shares of a batch by it."""
        return len(batch.items)

    def full_sort_predict(self, histories: Histories, domain: int) -> Tensor:
        """[B, items] scores of the items of one `domain`, for B `histories`. No history is empty."""
        raise NotImplementedError

    def pretraining_epochs(self, epochs: int) -> int:
        """How many of the first epochs are not yet this model, and so are not validated."""
        return 0

    def start_epoch(self, epoch: int, epochs: int) -> None:
        """Called before each `epoch` of `epochs`, counted from 0, for a model whose loss follows a schedule."""

    def train(self, mode: bool = True) -> Self:
        if mode:
            self.forget_what_was_kept()
        return super().train(mode)

    def forget_what_was_kept(self) -> None:
        """By `once_per_evaluation`."""
        self._frozen.clear()

    def once_per_evaluation(self, key: Any, compute: Callable[[], T]) -> T:
        """Keep what depends on the weights alone for as long as they stand still."""
        if self.training or torch.is_grad_enabled():
            return compute()
        if key not in self._frozen:
            self._frozen[key] = compute()
        return self._frozen[key]


class VectorModel(CDSRModel):
    """A model whose scores are dot products, so that its vectors can be exported."""

    def query_vectors(self, histories: Histories, domain: int) -> Tensor:
        """[B, width] a vector for each of the B `histories`, to score the items of one `domain` with."""
        raise NotImplementedError

    def item_vectors(self, domain: int) -> Tensor:
        """[items, width] a vector for each item of one `domain`."""
        raise NotImplementedError

    def full_sort_predict(self, histories: Histories, domain: int) -> Tensor:
        items = self.once_per_evaluation(("item vectors", domain), lambda: self.item_vectors(domain))
        return linear(self.query_vectors(histories, domain), items)


class CountingSettings(Settings):
    """These have no effect. They let one command line serve RecBole's trained models and its counting ones."""

    embedding_size: Width = 64
    train_neg_sample_args: NegativeSampling = NegativeSampling(sample_num=1)


class CountingModel(CDSRModel):
    """A model that is made from counts of the training events."""

    Settings = CountingSettings
    needs_training = depends_on_seed = False

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {"epochs": 1, "train_batch_size": 2**16}


def embedding_table(rows: int, width: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.randn(rows, width) * 0.02, freeze=False)


def rows_or_zero(states: Tensor, index: Tensor) -> Tensor:
    """`states[index]`, with zeros where the index is -1."""
    return F.pad(states, (0, 0, 1, 0)).index_select(0, index + 1)


def initialise_normal(model: nn.Module) -> None:
    """Weights from normal(0, 0.02), and biases at zero."""
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=0.02)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)
