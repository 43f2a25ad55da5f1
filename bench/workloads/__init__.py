"""One file a workload; see workload.py."""
