"""A network's scores of one domain's candidates, by the quickest way that the network offers."""

import torch
from torch import Tensor

from recbole_cdsr.data.batch import Histories
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.base import CDSRModel, VectorModel
from recbole_cdsr.model.rows import sampled_scores
from recbole_cdsr.ranking.candidates import Candidates
from recbole_cdsr.ranking.sources.standard_scores import StandardScores, StandardVectors, standard_scores


def has_vectors(model: CDSRModel) -> bool:
    """Whether its scores are the dot products of its vectors."""
    return type(model).full_sort_predict is VectorModel.full_sort_predict


class DomainScores:
    """In a time split the network has only the items of the past. The others score zero."""

    def __init__(self, domain: int, in_network: Tensor, trained: Tensor, known: Tensor, scanned: Tensor) -> None:
        """`scanned` numbers items of the domain, and each other tensor marks them."""
        self._domain, self._scanned = domain, scanned
        self._trained, self._known = trained[in_network], known[in_network]
        self._absent = None if in_network.all() else ~in_network
        self._network_columns = in_network.cumsum(0).sub_(1).clamp_(min=0)

    def __call__(self, network: CDSRModel, inputs: Histories, candidates: Candidates) -> Tensor:
        if candidates.sample is None:
            scores = self._of_all(network, inputs)
            absent = self._absent
        else:
            sample = torch.from_numpy(candidates.sample).to(self._network_columns.device)
            scores = self._of_sample(network, inputs, self._network_columns[sample])
            absent = None if self._absent is None else self._absent[sample]
        return scores if absent is None else scores.masked_fill_(absent, 0)

    def standard(self, network: CDSRModel, inputs: Histories) -> StandardScores:
        """For the blend."""
        if not has_vectors(network):
            scores = standard_scores(self._of_network_items(network, inputs).float(), self._trained, self._known)
            return StandardScores(scores, None, self._network_columns, self._absent, self._scanned, None)
        vectors, scanned = network.once_per_evaluation(
            ("standard vectors", self._domain), lambda: self._standard_vectors(network)
        )
        queries = _checked(network, vectors.queries(network.query_vectors(inputs, self._domain)))
        return StandardScores(queries, vectors.items, self._network_columns, self._absent, self._scanned, scanned)

    def _standard_vectors(self, network: CDSRModel) -> tuple[StandardVectors, Tensor]:
        """With those of the scanned items."""
        vectors = StandardVectors(network.item_vectors(self._domain), self._trained, self._known)
        scanned = vectors.items[self._network_columns[self._scanned]]
        return vectors, scanned.T.contiguous().T  # a product reads this layout more quickly

    def _of_all(self, network: CDSRModel, inputs: Histories) -> Tensor:
        scores = self._of_network_items(network, inputs)
        if self._absent is not None:
            return scores.gather(1, self._network_columns.expand(len(scores), -1))
        if scores._is_view():  # the rules write into the scores, and a view may be of the model's own weights
            return scores.clone(memory_format=torch.contiguous_format)
        return scores

    def _of_sample(self, network: CDSRModel, inputs: Histories, columns: Tensor) -> Tensor:
        domain = self._domain
        if has_vectors(network):
            items = network.once_per_evaluation(("item vectors", domain), lambda: network.item_vectors(domain))
            return _checked(network, sampled_scores(network.query_vectors(inputs, domain), items, columns))
        if hasattr(network, "sample_predict"):
            return _checked(network, network.sample_predict(inputs, domain, columns))
        return self._of_network_items(network, inputs).gather(1, columns)

    def _of_network_items(self, network: CDSRModel, inputs: Histories) -> Tensor:
        scores = network.full_sort_predict(inputs, self._domain)
        expected = (len(inputs), len(self._known))
        if scores.shape != expected:
            raise CDSRError(f"{network.name} gave scores of shape {tuple(scores.shape)}, not {expected}.")
        return _checked(network, scores)


def _checked(network: CDSRModel, scores: Tensor) -> Tensor:
    rows_are_one = scores.stride(0) == 0
    if (scores[:1] if rows_are_one else scores).amax().isnan():
        raise CDSRError(f"{network.name} gave NaN scores. If training diverged, lower learning_rate.")
    return scores
