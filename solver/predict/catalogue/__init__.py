"""Catalogues: pair counts, a compressed state for each item, and a ranker."""
