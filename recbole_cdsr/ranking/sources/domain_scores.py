"""A network's scores of one domain's candidates, by the quickest way that the network offers."""

import torch
from torch import Tensor

from recbole_cdsr.data.batch import Histories
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.base import CDSRModel, VectorModel
from recbole_cdsr.model.kernels import linear
from recbole_cdsr.model.rows import sampled_scores
from recbole_cdsr.ranking.candidates import Candidates
from recbole_cdsr.ranking.sources.standard_scores import StandardVectors, standard_scores


def has_vectors(model: CDSRModel) -> bool:
    """Whether its scores are the dot products of its vectors."""
    return type(model).full_sort_predict is VectorModel.full_sort_predict


class DomainScores:
    """In a time split the network has only the items of the past. The others score zero."""

    def __init__(self, domain: int, in_network: Tensor, trained: Tensor, known: Tensor) -> None:
        """Each tensor marks items of the domain."""
        self._domain = domain
        self._trained, self._known = trained[in_network], known[in_network]
        self._absent = None if in_network.all() else ~in_network
        self._network_columns = in_network.cumsum(0).sub_(1).clamp_(min=0)

    def __call__(self, network: CDSRModel, inputs: Histories, candidates: Candidates, standard: bool) -> Tensor:
        """The `standard` scores are the blend's."""
        if candidates.sample is None:
            scores = self._of_all(network, inputs, standard)
            absent = self._absent
        else:
            sample = torch.from_numpy(candidates.sample).to(self._network_columns.device)
            scores = self._of_sample(network, inputs, self._network_columns[sample], standard)
            absent = None if self._absent is None else self._absent[sample]
        return scores if absent is None else scores.masked_fill_(absent, 0)

    def _of_all(self, network: CDSRModel, inputs: Histories, standard: bool) -> Tensor:
        scores = self._of_network_items(network, inputs, standard)
        if self._absent is not None:
            return scores.gather(1, self._network_columns.expand(len(scores), -1))
        if scores._is_view():  # the rules write into the scores, and a view may be of the model's own weights
            return scores.clone(memory_format=torch.contiguous_format)
        return scores

    def _of_sample(self, network: CDSRModel, inputs: Histories, columns: Tensor, standard: bool) -> Tensor:
        if has_vectors(network):
            return _checked(network, sampled_scores(*self._vectors(network, inputs, standard), columns))
        if hasattr(network, "sample_predict") and not standard:
            return _checked(network, network.sample_predict(inputs, self._domain, columns))
        return self._of_network_items(network, inputs, standard).gather(1, columns)

    def _of_network_items(self, network: CDSRModel, inputs: Histories, standard: bool) -> Tensor:
        if standard and has_vectors(network):
            return _checked(network, linear(*self._vectors(network, inputs, standard)))
        scores = network.full_sort_predict(inputs, self._domain)
        expected = (len(inputs), len(self._known))
        if scores.shape != expected:
            raise CDSRError(f"{network.name} gave scores of shape {tuple(scores.shape)}, not {expected}.")
        _checked(network, scores)
        return standard_scores(scores.float(), self._trained, self._known) if standard else scores

    def _vectors(self, network: CDSRModel, inputs: Histories, standard: bool) -> tuple[Tensor, Tensor]:
        """The queries and the items."""
        domain = self._domain
        queries = network.query_vectors(inputs, domain)
        if not standard:
            return queries, network.once_per_evaluation(("item vectors", domain), lambda: network.item_vectors(domain))
        vectors = network.once_per_evaluation(
            ("standard vectors", domain),
            lambda: StandardVectors(network.item_vectors(domain), self._trained, self._known),
        )
        return vectors.queries(queries), vectors.items


def _checked(network: CDSRModel, scores: Tensor) -> Tensor:
    rows_are_one = scores.stride(0) == 0
    if (scores[:1] if rows_are_one else scores).amax().isnan():
        raise CDSRError(f"{network.name} gave NaN scores. If training diverged, lower learning_rate.")
    return scores
