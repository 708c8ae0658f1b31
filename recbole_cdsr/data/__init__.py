"""RecBole's Dataset and DataLoaders over a data set's events."""
