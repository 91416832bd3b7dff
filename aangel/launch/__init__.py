"""The client, and where a cluster's nodes run."""
