"""What is not K-Means: DBSCAN, linkage, mixtures and silhouettes."""
