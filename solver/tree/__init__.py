"""The tree family: latent trees over the columns of a table.

`sketch` counts pairs and triples of cells. `estimate` turns those counts, or sampled rows, into
one tree by each method. `search` tries each method's settings on held-out rows, and `solve` chooses
among them. `models` holds what a fitted tree needs in order to answer.

A *state* is a value that a node can take, and the *rank* is the number of a hidden node's states.
A numeric column has a few *ranges*, which the sketch counts, each cut into finer *cells*.
"""
