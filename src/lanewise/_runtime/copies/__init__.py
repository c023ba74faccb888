"""Copies of arrays that stand in for them during one launch.

`repacking` gives a host array a better layout, `staging` lends it to a GPU, and `fetching` lends a
GPU's array to the host. `changes` brings back what the kernel wrote in any of those copies.
"""
