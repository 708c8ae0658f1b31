"""From a model's scores to ranks, and from ranks to metrics per domain."""
