"""A trained model with its data, from the parts that a run stores."""

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.text import ItemText
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.model.isolation import new_model
from recbole_cdsr.runs.weights import deserialised
from recbole_cdsr.signals.live import SignalState


class UnfitWeights(RuntimeError):
    pass


def assembled(
    config: LayeredConfig,
    tables: Tables,
    weights: bytes,
    state: SignalState | None,
    text: ItemText | None,
    serving: bool,
) -> Scorer:
    dataset = CDSRDataset(config, tables)
    dataset.item_text = text
    network = new_model(config, dataset)
    try:
        network.load_state_dict(deserialised(weights, config.model_class))
    except RuntimeError as error:
        raise UnfitWeights(error) from None
    network.signal_state = state
    return Scorer(config, dataset, network.eval(), serving)
