"""The rules under which a run is scored, as it stores them and as it prints them."""

from collections.abc import Mapping
from typing import Any

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.protocol import PROTOCOLS
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.datasets.atomic import NANOSECONDS


def protocol_of(config: LayeredConfig, dataset: CDSRDataset) -> dict[str, Any]:
    return {
        **{key: config["eval_args"][key] for key in ("mode", "split", "seed")},
        "exclude_seen": dataset.seen_rule,
        "MAX_ITEM_LIST_LENGTH": config["MAX_ITEM_LIST_LENGTH"],
        "whole_orders": dataset.whole_orders,
        "cart_completion": dataset.whole_orders and config["cart_completion"],
        **({"horizon_seconds": dataset.horizon // NANOSECONDS} if dataset.horizon else {}),
        "version": config["protocol"],
    }


def have_same_rules(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Of two results of `protocol_of`. Versions that differ in whole orders alone are one where the order is real."""
    in_effect = [
        vars(PROTOCOLS[protocol["version"]]) | {"whole_orders": protocol["whole_orders"]}
        for protocol in (first, second)
    ]
    return in_effect[0] == in_effect[1]


def seen_rule_in_words(dataset: CDSRDataset) -> str:
    parts = zip(dataset.catalogue.domains, dataset.exclude_seen, dataset.repeat_shares, strict=True)
    return "Seen items are " + ", and ".join(
        f"{'excluded' if excluded else 'candidates'} in {domain} ({share:.1%} repeats in training)"
        for domain, excluded, share in parts
    )
