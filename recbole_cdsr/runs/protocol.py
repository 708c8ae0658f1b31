"""The rules under which a run is scored, as it stores them and as it prints them."""

from typing import Any

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataset import CDSRDataset


def protocol_of(config: LayeredConfig, dataset: CDSRDataset) -> dict[str, Any]:
    """What must be equal for two runs on the same data to be compared."""
    rules = dataset.exclude_seen
    return {
        **{key: config["eval_args"][key] for key in ("mode", "split", "seed")},
        "exclude_seen": rules[0] if len(set(rules)) == 1 else dict(zip(dataset.catalogue.domains, rules, strict=True)),
        "MAX_ITEM_LIST_LENGTH": config["MAX_ITEM_LIST_LENGTH"],
        "version": config["protocol"],
    }


def seen_rule_in_words(dataset: CDSRDataset) -> str:
    parts = zip(dataset.catalogue.domains, dataset.exclude_seen, dataset.repeat_shares, strict=True)
    return "Seen items are " + ", and ".join(
        f"{'excluded' if excluded else 'candidates'} in {domain} ({share:.1%} repeats in training)"
        for domain, excluded, share in parts
    )
