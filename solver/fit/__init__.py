"""From the sums and a sample to a predictor."""
