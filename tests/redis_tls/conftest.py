from cluster.conftest import serve

__all__ = ["serve"]
