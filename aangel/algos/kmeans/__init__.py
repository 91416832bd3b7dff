"""KMeans, on dense and sparse rows."""
