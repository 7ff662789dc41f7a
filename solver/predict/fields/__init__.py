"""The fields' part of a predictor: what it remembers of them, and their next distribution."""
