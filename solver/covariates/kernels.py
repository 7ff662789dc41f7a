"""The compiled loops. Only those who scan many events import them."""

from spectrail.jit import kernel
from spectrail.solver.covariates import memory

remember = kernel()(memory.remember)
