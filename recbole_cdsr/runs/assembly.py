"""A trained model with its data, from the parts that a run stores."""

from dataclasses import dataclass

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataset import CDSRDataset, SeenRule
from recbole_cdsr.data.text import ItemText
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.model.isolation import new_model
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.sources.network import TrainedOn
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.runs.weights import deserialised, serialised


class UnfitWeights(RuntimeError):
    pass


@dataclass(frozen=True)
class RunParts:
    """All that a run is, but for its settings."""

    tables: Tables
    weights: bytes
    seen_rule: SeenRule | None
    state: SignalState | None
    text: ItemText | None
    trained_on: TrainedOn | None

    @staticmethod
    def of(pipeline: Pipeline) -> "RunParts":
        dataset, weights = pipeline.dataset, serialised(pipeline.model.state_dict())
        return RunParts(
            dataset.tables, weights, dataset.seen_rule, pipeline.state, dataset.item_text, pipeline.trained_on
        )

    def assembled(self, config: LayeredConfig, serving: bool) -> Pipeline:
        dataset = CDSRDataset(config, self.tables, item_text=self.text, seen_rule=self.seen_rule)
        model = new_model(config, dataset)
        try:
            model.load_state_dict(deserialised(self.weights, config.model_class))
        except RuntimeError as error:
            raise UnfitWeights(error) from None
        return Pipeline(config, dataset, model.eval(), self.state, trained_on=self.trained_on, serving=serving)
