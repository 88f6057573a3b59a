"""KMeans on rows that come in blocks: a Dask array, or a source of chunks."""
