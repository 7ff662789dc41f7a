"""From the sums of the fields and the sample to their model."""
