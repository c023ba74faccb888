"""Copies of host arrays that stand in for them during one launch.

`repacking` gives an array a better layout on the host, `staging` lends it to a GPU, and `changes`
brings back what the kernel wrote in either copy.
"""
