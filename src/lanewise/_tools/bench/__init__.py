"""What `lanewise bench` does: check and time the ready kernels, a copy and the peers."""

from pathlib import Path

# A wheel has the subpackage `peers` in this folder. A checkout keeps it in `benchmarks`.
if not Path(__file__).with_name("peers").is_dir():
    __path__.append(str(Path(__file__).parents[4] / "benchmarks"))
