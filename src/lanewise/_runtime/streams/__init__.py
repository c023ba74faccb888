"""What CUDA and HIP share: keeping work on streams in order, and its memory alive.

`device` chooses a launch's stream and makes it wait, and `launcher` packs its arguments. `hazards`
says which launches conflict, `lifetimes` holds what they use, and `events` is what a driver gives.
`pinned` is host memory that a GPU writes.
"""
