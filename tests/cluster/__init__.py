"""Redis Cluster and Sentinel, on real nodes."""
