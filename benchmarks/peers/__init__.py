"""The peers of `lanewise bench`. The wheel ships this folder as `lanewise._tools.bench.peers`."""
