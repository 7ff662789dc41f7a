"""The sequence family: compressed predictive state representations."""
