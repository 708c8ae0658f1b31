"""One run on Food-Kitchen with one worker and with several, each of one CPU: its time, its exchanges and its MRR."""

import logging
import statistics
import tempfile

from common import parser

import recbole_cdsr as api


def main():
    options = parser(__doc__)
    options.add_argument("--workers", type=int, default=2)
    options.add_argument("--address", help="of a cluster")
    options.add_argument("--model", default="ABXIPlus")
    options.add_argument("--config_files", nargs="*", default=["ABXIPlus-quick"])
    arguments = options.parse_args()
    logging.disable(logging.INFO)
    shared = {"data_path": arguments.data_path, "address": arguments.address, "cpus_per_worker": 1, "use_gpu": False}
    for count in (1, arguments.workers):
        with tempfile.TemporaryDirectory() as scratch:
            result = api.train(
                arguments.model, "food_kitchen", arguments.config_files, workers=count, run_dir=scratch, **shared
            )
        seconds, waited, sent = (
            statistics.median(epoch[key] for epoch in result["history"])
            for key in ("seconds", "exchange_seconds", "exchanged_bytes")
        )
        scores = " / ".join(f"{own['mrr']:.4f}" for own in result["test"].values())
        print(f"{count}: an epoch takes {seconds:.1f} s, with {sent / 1e6:.0f} MB in {waited:.1f} s. Test MRR {scores}")


if __name__ == "__main__":
    main()
