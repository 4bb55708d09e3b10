"""reserver keeps a Kubernetes pod's room while it restarts."""

__version__ = "0.1.0"
