"""The host's processor, on which a subgroup is a vector of any of five lengths."""

from lanewise._core.targets import Target

TARGETS = (
    Target(
        name="cpu",
        back_end="cpu",
        subgroup_size=32,
        subgroup_sizes=(4, 8, 16, 32, 64),
        max_shared_bytes=1024 * 1024,
        operations=frozenset({"shuffle_xor"}),
        shuffles_any_width=True,
        has_unaligned_vectors=True,
        subgroups_may_run_in_turn=True,
    ),
)
