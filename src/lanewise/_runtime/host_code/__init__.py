"""Machine code that runs in this process: `linker` loads it, and `prologue` runs it at a launch."""
