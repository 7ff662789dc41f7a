"""The models of the next symbol that a blend weighs."""
