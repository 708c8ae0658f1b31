"""What a family of models shares. Each model is a short file in `recommenders/`."""
