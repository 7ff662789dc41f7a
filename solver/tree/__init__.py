"""The tree family: latent trees over the columns of a table."""
