"""The basis, and its dense statistic."""
