"""What Dask runs: sketching, stitching, reducing, sampling and scoring."""
