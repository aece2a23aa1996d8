"""Times the packages beside their peers, in one run. `python -m benchmarks --help` tells how."""
