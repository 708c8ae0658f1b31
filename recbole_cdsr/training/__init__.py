"""The Trainer, and a run from its settings to a finished folder."""
