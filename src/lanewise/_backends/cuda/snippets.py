"""The user's own instructions in a kernel's PTX, which comments mark off from the compiler's."""

from __future__ import annotations

import re
import textwrap

from lanewise._core.errors import CompileError

# The groups are the whole snippet and its text.
SNIPPET = re.compile(r"(\{ // lw\.ptx\n(.*?)\n\} // end of lw\.ptx)", re.DOTALL)


def marked(text: str) -> str:
    """The braces keep a snippet's registers apart from those of its other copies."""
    return f"{{ // lw.ptx\n{text}\n}} // end of lw.ptx"


def rejection(ptx: str, log: str) -> CompileError | None:
    """The error for the user's instructions, if the assembler's `log` blames them."""
    complaints = re.findall(r"line (\d+); (?:error|fatal)\s*: (.*)", log)
    for found in SNIPPET.finditer(ptx):
        first, last = (ptx.count("\n", 0, position) + 1 for position in found.span())
        if own := dict.fromkeys(text for line, text in complaints if first <= int(line) <= last):
            return CompileError(
                f"NVIDIA's assembler rejects the text of a `lw.ptx`: {'; '.join(own)}\n"
                f"With its registers filled in, it is:\n{textwrap.indent(found[2], '    ')}",
                "check it against the PTX manual, and its operands' widths against the arguments' "
                "dtypes. If it needs a newer PTX, pass `version=`",
            )
    return None
