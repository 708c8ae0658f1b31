"""From a request to the scores of a list. Evaluation and serving both go this way: start at `pipeline.py`."""
