"""Fitting what ranking learns apart from a network: the lists' half-lives and the blend's ranker."""
