"""The mathematics, on arrays: bases, sketch kernels, solvers and predictors."""
