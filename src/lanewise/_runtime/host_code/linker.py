"""Loading object files into this process."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Protocol

from lanewise._core.critical import llvm_stages, uninterrupted
from lanewise._core.errors import DeviceError

# A JIT keeps some kilobytes for each library it has ever had. It goes with its last library.
_LIBRARIES_PER_JIT = 32
_library_numbers = itertools.count()


class Library(Protocol):
    """Loaded code, which lasts as long as this object."""

    def __getitem__(self, entry: str) -> int:
        """The address of a function."""


@lru_cache(maxsize=1)
def _jit(generation: int) -> object:
    """The JIT that new libraries go into. Each generation has a new one."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def link(binary: bytes, entries: Iterable[str], symbols: Mapping[str, int]) -> Library:
    """Load an object file. It exports `entries`, and may use the addresses in `symbols`."""
    import llvmlite.binding as llvm

    library = llvm.JITLibraryBuilder().add_object_img(binary).add_current_process()
    for entry in entries:
        library.export_symbol(entry)
    for name, address in symbols.items():
        library.import_symbol(name, address)
    with llvm_stages, uninterrupted():
        generation, number = divmod(next(_library_numbers), _LIBRARIES_PER_JIT)
        try:
            linked: Library = library.link(_jit(generation), f"library{number}")
        except RuntimeError as error:
            raise DeviceError(f"the kernel cannot be loaded on this CPU: {error}") from None
    return linked
