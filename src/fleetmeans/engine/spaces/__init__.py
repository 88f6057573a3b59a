"""The spaces of K-Means: dense or sparse rows, under the Euclidean or the cosine metric."""
