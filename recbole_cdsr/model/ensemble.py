"""Several copies of a vector model, trained side by side."""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, create_model
from torch import Tensor, nn

from recbole_cdsr.config.configurator import LayeredConfig, model_defaults
from recbole_cdsr.config.settings import Count, Settings
from recbole_cdsr.data.batch import Histories, TrainBatch
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.model.base import VectorModel
from recbole_cdsr.model.graph import shared_graphs
from recbole_cdsr.model.kernels import is_plain
from recbole_cdsr.model.merging import merged

_ABILITIES = (
    *("takes_new_histories", "needs_training", "depends_on_seed", "domain_count", "train_loader"),
    *("takes_text", "scores_new_items", "needs_relations", "reconstructed"),
)
_MOST_MERGED_WORK = 64 * 128**2  # histories × the merged width squared. Beyond it, multiplying by zeros costs too much


class EnsembleSettings(Settings):
    ensemble_size: Annotated[Count, Field(le=64)] = 3
    """How many models of width d train side by side. Their scores are averaged."""


class Ensemble(VectorModel):
    """Subclass it and set `Member`, whose settings, defaults and abilities it takes.

    The members share the batches and the graphs, and no weight.
    """

    Member: ClassVar[type[VectorModel]]
    members: Any  # a ModuleList, whose type cannot say what it holds

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "Member" in vars(cls):
            taken = {name: getattr(cls.Member, name) for name in _ABILITIES}
            taken["Settings"] = create_model(
                f"{cls.__name__}Settings", __base__=(EnsembleSettings, cls.Member.Settings), __module__=cls.__module__
            )
            for name in taken.keys() - vars(cls):
                setattr(cls, name, taken[name])

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return model_defaults(cls.Member)

    @classmethod
    def check(cls, config: LayeredConfig, domains: list[str]) -> None:
        super().check(config, domains)
        cls.Member.check(config, domains)

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset) -> None:
        super().__init__(config, dataset)
        with shared_graphs():
            self.members = nn.ModuleList(self.Member(config, dataset) for _ in range(self.settings.ensemble_size))
        self.summed_terms = self.members[0].summed_terms

    def pretraining_epochs(self, epochs: int) -> int:
        return self.members[0].pretraining_epochs(epochs)

    def start_epoch(self, epoch: int, epochs: int) -> None:
        for member in self.members:
            member.start_epoch(epoch, epochs)

    def calculate_loss(self, batch: TrainBatch) -> Tensor | dict[str, Tensor]:
        """Sums, so that each member gets the gradient that it would get alone."""
        losses = [member.calculate_loss(batch) for member in self.members]
        if isinstance(losses[0], dict):
            return {name: torch.stack([terms[name] for terms in losses]).sum() for name in losses[0]}
        return torch.stack(losses).sum()

    def loss_divisor(self, batch: TrainBatch) -> float:
        return self.members[0].loss_divisor(batch)

    def query_vectors(self, histories: Histories, domain: int) -> Tensor:
        if self._merging_pays(histories):
            wide_model = self.once_per_evaluation("merged", lambda: merged(self.members))
            queries = wide_model.query_vectors(histories, domain)
        else:
            queries = torch.cat([member.query_vectors(histories, domain) for member in self.members], dim=1)
        return queries / len(self.members)

    def _merging_pays(self, histories: Histories) -> bool:
        if not self.Member.mergeable or self.training or torch.is_grad_enabled() or is_plain():
            return False
        width = len(self.members) * self.settings.embedding_size
        has_one_block = self.settings.n_layers == 1  # a further block works on every token, and not on the last alone
        return has_one_block and len(histories) * width**2 <= _MOST_MERGED_WORK

    def item_vectors(self, domain: int) -> Tensor:
        return torch.cat([member.item_vectors(domain) for member in self.members], dim=1)
