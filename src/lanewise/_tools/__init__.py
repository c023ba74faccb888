"""The `lanewise` command, and the benchmark that it runs."""
