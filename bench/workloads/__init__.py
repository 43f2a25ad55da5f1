"""One file for each family of workloads; see workload.py."""
