"""RecBole's own models, run on our targets and candidates."""

import importlib
import inspect
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal

import recbole
import scipy.sparse
import torch
from pydantic import create_model
from recbole.data.interaction import Interaction
from recbole.data.transform import construct_transform
from recbole.utils import FeatureSource, FeatureType, InputType, ModelType
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Count, ListOf, Settings, Share, Weight
from recbole_cdsr.data.batch import Histories
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.examples import ExampleDataLoader, padded_histories
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.base import CDSRModel, NegativeSampling
from recbole_cdsr.storage import read_yaml

_RECBOLE = Path(recbole.__file__).parent
RECBOLE_MODELS = sorted(path.stem for path in (_RECBOLE / "properties" / "model").glob("*.yaml"))
GENERAL_MODELS = ("Pop", "ItemKNN", "BPR", "NeuMF")
_CANNOT_RUN = {
    "it needs item features": ("DIEN", "DIN", "FDSA", "GRU4RecF", "S3Rec", "SASRecF"),
    "it needs a knowledge graph": ("GRU4RecKG", "KSR"),
    "it reads a padded copy of every training history from the data set": ("FEARec",),
}
# Our `embedding_size` stands for these, in a model that has no setting of that name.
_WIDTHS = ("hidden_size", "mf_embedding_size", "mlp_embedding_size")
# These make a model unpickle a file, so no run folder may set them.
_NOT_SETTINGS = ("use_pretrain", "mf_pretrain_path", "mlp_pretrain_path")
_PAIRS_PER_CHUNK = 2**13


class RecBoleModel(CDSRModel):
    train_loader = ExampleDataLoader
    wrapped: ClassVar[type[Any]]
    fixed: ClassVar[dict[str, Any]]
    widths: ClassVar[list[str]]

    @classmethod
    def check(cls, config: LayeredConfig, domains: list[str]) -> None:
        if config["history"] == "own_domain" and not cls.takes_new_histories:
            raise CDSRError(f"history=own_domain cannot hold for {cls.name}: its user vectors learn from every domain.")

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset)
        config.final_config_dict |= self.fixed | dict.fromkeys(self.widths, config["embedding_size"])
        dataset.set_field_property(self.ITEM_SEQ, FeatureType.TOKEN_SEQ, FeatureSource.INTERACTION, self.max_seq_length)
        # SHAN's transform shapes its input in evaluation too. BERT4Rec's only hides training items.
        transform = construct_transform(config)
        self.reshape = lambda batch: transform(dataset, batch) if config["transform"] == "inverse_itemseq" else batch
        self.inner = self.build(config, dataset)

    def build(self, config: LayeredConfig, dataset: CDSRDataset) -> Any:
        try:
            return self.wrapped(config, dataset)
        except (ValueError, AssertionError, NotImplementedError) as error:
            raise CDSRError(f"RecBole's {self.wrapped.__name__} refused its settings: {error}") from None

    def calculate_loss(self, batch: Interaction) -> Tensor:
        loss = self.inner.calculate_loss(batch)
        return torch.stack([term.sum() for term in (loss if isinstance(loss, tuple) else [loss])]).sum()

    def full_sort_predict(self, histories: Histories, domain: int) -> Tensor:
        span = self.catalogue.span(domain)
        batch = self.reshape(Interaction(padded_histories(histories, self.max_seq_length))).to(self.device)
        # Several of these models squeeze away the batch dimension of a single row.
        rows = batch.repeat(2) if len(histories) == 1 else batch
        try:
            return self.inner.full_sort_predict(rows).view(len(rows), -1)[: len(histories), span]
        except NotImplementedError:
            items = torch.arange(span.start, span.stop, device=self.device)
            chunks = torch.cartesian_prod(histories.users, items).split(_PAIRS_PER_CHUNK)
            scores = [
                self.inner.predict(Interaction({"user_id": pairs[:, 0], "item_id": pairs[:, 1]})) for pairs in chunks
            ]
            return torch.cat(scores).view(len(histories), -1)


class _Counted(RecBoleModel):
    """A model that is complete once it is built."""

    depends_on_seed = False

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {"epochs": 1, "train_batch_size": 2**16}

    def calculate_loss(self, batch: Interaction) -> Tensor:
        return torch.zeros(())


class _Pop(_Counted):
    def build(self, config: LayeredConfig, dataset: CDSRDataset) -> Any:
        inner = super().build(config, dataset)
        # RecBole's own count takes an item once per batch however often it occurs, and takes negatives too.
        inner.item_cnt = torch.from_numpy(dataset.popularity)[:, None].to(self.device)
        inner.max_cnt = inner.item_cnt.max()
        return inner


class _ItemKNN(_Counted):
    """RecBole's similarities, applied to the given history.

    RecBole's class stores each user's scores from training events alone, which is large and misses the newest events.
    """

    def build(self, config: LayeredConfig, dataset: CDSRDataset) -> Any:
        compute = importlib.import_module(self.wrapped.__module__).ComputeSimilarity
        events = dataset.inter_matrix(form="csr").astype("float32")
        self.similarities = compute(events, topk=config["k"], shrink=config["shrink"]).compute_similarity("item")[1]
        return torch.nn.ParameterDict({"fake_loss": torch.zeros(1)})  # an optimiser needs a parameter

    def full_sort_predict(self, histories: Histories, domain: int) -> Tensor:
        cells = histories.packing.rows.cpu().numpy(), histories.items.cpu().numpy()
        events = scipy.sparse.csr_matrix((torch.ones(len(cells[0])).numpy(), cells), (len(histories), self.n_items))
        similar = self.once_per_evaluation(domain, lambda: self.similarities[:, self.catalogue.span(domain)].tocsr())
        return torch.from_numpy((events @ similar).toarray()).to(self.device)


def _field(name: str, default: Any) -> tuple[Any, Any]:
    """A type for one of RecBole's settings, from its default."""
    if name == "loss_type":
        return Literal["CE", "BPR"], default
    if isinstance(default, str) and default[:1].isdigit():  # PyYAML reads 1e-12 as text
        default = float(default)
    if isinstance(default, list):
        return ListOf[_field(name, default[0])[0]], default  # type: ignore[misc]
    kinds = {int: Count, float: Share if "dropout" in name else Weight}
    return kinds.get(type(default), type(default)), default


@cache
def adapted(recbole_name: str, name: str) -> type[RecBoleModel]:
    """RecBole's model as one of ours. Its settings and their defaults are RecBole's."""
    package = "general_recommender" if recbole_name in GENERAL_MODELS else "sequential_recommender"
    reason = next((reason for reason, names in _CANNOT_RUN.items() if recbole_name in names), None)
    if not (_RECBOLE / "model" / package / f"{recbole_name.lower()}.py").exists():
        reason = f"it is not sequential. Of RecBole's other models, these run: {', '.join(GENERAL_MODELS)}"
    if reason:
        raise CDSRError(f"RecBole's {recbole_name} cannot run here: {reason}.")
    wrapped = getattr(importlib.import_module(f"recbole.model.{package}.{recbole_name.lower()}"), recbole_name)

    defaults = read_yaml(_RECBOLE / "properties" / "model" / f"{recbole_name}.yaml")
    widths = [] if "embedding_size" in defaults else [key for key in _WIDTHS if key in defaults]
    fixed = {key: defaults.pop(key) for key in ("transform", *_NOT_SETTINGS, *widths) if key in defaults}
    fields: dict[str, Any] = {key: _field(key, value) for key, value in ({"embedding_size": 64} | defaults).items()}
    fields["train_neg_sample_args"] = (NegativeSampling, NegativeSampling(sample_num=1))
    counted = wrapped.type == ModelType.TRADITIONAL
    reads_user = wrapped.type == ModelType.GENERAL or "[self.USER_ID]" in inspect.getsource(wrapped)
    attributes = {
        "__module__": __name__,
        "name": name,
        "wrapped": wrapped,
        "fixed": fixed,
        "widths": widths,
        "type": wrapped.type,
        "input_type": getattr(wrapped, "input_type", InputType.POINTWISE),
        "takes_new_histories": counted or not reads_user,
        "Settings": create_model(f"{recbole_name}Settings", __base__=Settings, **fields),
    }
    return type(recbole_name, ({"Pop": _Pop, "ItemKNN": _ItemKNN}.get(recbole_name, RecBoleModel),), attributes)
