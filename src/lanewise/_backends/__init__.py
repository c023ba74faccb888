"""One folder for each kind of device, with the same four parts in each.

    targets      the machines that it compiles for
    emitter      `generate(function)`: lowered IR to text
    toolchain    `for_target(target)`: what turns that text into a binary
    driver       devices that load and run the binary. It never sees IR

Each part is imported only when it is needed, through `_core.back_ends`. `llvm` is no back end: it
holds what three of them share.
"""
