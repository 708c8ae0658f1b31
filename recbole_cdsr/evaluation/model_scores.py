"""A network's scores of one domain's candidates, in the data set's ids."""

import torch
from torch import Tensor

from recbole_cdsr.data.batch import Histories
from recbole_cdsr.data.candidates import Candidates
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.base import CDSRModel, VectorModel
from recbole_cdsr.model.families.pair_network import PairNetworkModel
from recbole_cdsr.model.kernels import linear
from recbole_cdsr.model.rows import sampled_scores
from recbole_cdsr.signals.model_score import StandardVectors, standard_scores


def has_vectors(model: CDSRModel) -> bool:
    """Whether its scores are the dot products of its vectors."""
    return type(model).full_sort_predict is VectorModel.full_sort_predict


class ModelScores:
    def __init__(self, domain: int, in_network: Tensor, trained: Tensor, known: Tensor) -> None:
        """Each marks items of the domain. One that is not in the network scores zero."""
        self.domain, self._trained, self._known = domain, trained[in_network], known[in_network]
        self._absent = None if in_network.all() else ~in_network
        self._places = in_network.cumsum(0).sub_(1).clamp_(min=0)

    def __call__(self, network: CDSRModel, inputs: Histories, candidates: Candidates, standard: bool) -> Tensor:
        """The `standard` scores are the blend's."""
        sample = None if candidates.sample is None else torch.from_numpy(candidates.sample).to(self._places.device)
        if has_vectors(network) and sample is not None:
            scores = _checked(network, sampled_scores(*self._vectors(network, inputs, standard), self._places[sample]))
        elif isinstance(network, PairNetworkModel) and sample is not None and not standard:
            items = self._places[sample] + network.catalogue.span(self.domain).start
            scores = _checked(network, network.scores_of(inputs.users, items, self.domain))
        else:
            scores = self._of_domain(network, inputs, standard)
            if sample is not None:
                scores = scores.gather(1, self._places[sample])
            elif self._absent is not None:
                scores = scores.gather(1, self._places.expand(len(scores), -1))
            elif scores._is_view():  # masking writes into the scores, and a view may be of the model's own weights
                scores = scores.clone(memory_format=torch.contiguous_format)
        if self._absent is not None:
            scores.masked_fill_(self._absent if sample is None else self._absent[sample], 0)
        return scores

    def _of_domain(self, network: CDSRModel, inputs: Histories, standard: bool) -> Tensor:
        if standard and has_vectors(network):
            return _checked(network, linear(*self._vectors(network, inputs, standard)))
        scores, expected = network.full_sort_predict(inputs, self.domain), (len(inputs), len(self._known))
        if scores.shape != expected:
            raise CDSRError(f"{network.name} gave scores of shape {tuple(scores.shape)}, not {expected}.")
        _checked(network, scores)
        return standard_scores(scores.float(), self._trained, self._known) if standard else scores

    def _vectors(self, network: CDSRModel, inputs: Histories, standard: bool) -> tuple[Tensor, Tensor]:
        domain, queries = self.domain, network.query_vectors(inputs, self.domain)
        if not standard:
            return queries, network.once_per_evaluation(("item vectors", domain), lambda: network.item_vectors(domain))
        vectors = network.once_per_evaluation(
            ("standard vectors", domain),
            lambda: StandardVectors(network.item_vectors(domain), self._trained, self._known),
        )
        return vectors.queries(queries), vectors.items


def _checked(network: CDSRModel, scores: Tensor) -> Tensor:
    if (scores[:1] if scores.stride(0) == 0 else scores).amax().isnan():
        raise CDSRError(f"{network.name} gave NaN scores. If training diverged, lower learning_rate.")
    return scores
