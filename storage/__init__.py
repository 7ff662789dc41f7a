"""Objects, Zarr arrays, receipts and manifests. Knows no model family."""
