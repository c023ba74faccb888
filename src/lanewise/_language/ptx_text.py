"""Checking the text that `lw.ptx` is given, as far as can be done without NVIDIA's assembler.

LLVM ends the process at a malformed template, and would silently move or drop an instruction that
has an effect. So both are refused here. The assembler judges the rest.
"""

from __future__ import annotations

import re

from lanewise._core.errors import CompileError

_MOST_CHARACTERS = 1 << 16
_COMMENT = re.compile(r"//[^\n]*|/\*.*?(\*/|\Z)", re.DOTALL)
_OPERAND = re.compile(r"%%|[%$](\d+)")
_STRAY_CHARACTER = re.compile(r'[^\t\n -~]|["\\$#/]')
_OPCODE = re.compile(r"[{}\s]*(?:@\s*!?\s*[%$\w]+\s+)?(\.?[\w.:]*)")
# These registers change while a thread runs.
_CHANGING = re.compile(r"%(clock\w*|globaltimer\w*|pm\d\w*|smid|warpid)\b")

# The opcodes of instructions that are not functions of their operands, and what to use instead.
_IMPURE = {
    "touches memory": (
        "ld ldu st atom red cp multimem prefetch prefetchu discard applypriority alloca stacksave "
        "stackrestore tensormap tex tld4 txq suld sust sured suq fence membar",
        "index the array, or use `lw.load`, `lw.store` or `lw.atomic`",
    ),
    "involves other threads": (
        "bar barrier mbarrier shfl vote match redux elect activemask mma wmma wgmma tcgen05 "
        "ldmatrix stmatrix movmatrix griddepcontrol clusterlaunchcontrol setmaxnreg",
        "use the functions of `lw.subgroup` and `lw.block`",
    ),
    "changes the flow of control": (
        "bra brx call ret exit trap brkpt nanosleep pmevent",
        "use Python's `if` and loops, or a predicate such as `@p`",
    ),
}


def template(text: str, results: int, arguments: int) -> str:
    """The text without its comments, and with each operand spelt `$0`, `$1` and so on."""
    if len(text) > _MOST_CHARACTERS:
        raise CompileError(f"the PTX is over {_MOST_CHARACTERS:,} characters long", "split it up")
    code = _COMMENT.sub(lambda found: "/*" if found[1] == "" else " ", text).strip()
    _check_operands(code, results, arguments)
    if stray := _STRAY_CHARACTER.search(_OPERAND.sub("", code)):
        raise CompileError(
            f"the PTX has a stray {stray[0]!r}",
            "write operands as `%0` or `$0`, divide with `div`, and close each comment",
        )
    _check_braces(code)
    code = _OPERAND.sub(lambda found: f"${int(found[1])}" if found[1] else "%", code)
    *statements, rest = code.split(";")
    if rest.strip("{} \t\n"):
        raise CompileError(f"`{rest.strip()}` does not end with a semicolon", "add one")
    for statement in statements:
        _check_statement(statement)
    return code


def _check_operands(code: str, results: int, arguments: int) -> None:
    named = {number.lstrip("0") or "0" for number in _OPERAND.findall(code) if number}
    known = [str(number) for number in range(results + arguments)]
    fix = "number the results from 0, and the arguments after them"
    if unknown := named.difference(known):
        counts = f"{results} result{'s' * (results != 1)} and {arguments} more"
        raise CompileError(
            f"the PTX names operand {min(unknown)}, but there are only {counts}", fix
        )
    if unset := set(known[:results]) - named:
        raise CompileError(f"the PTX never sets operand {min(unset)}, which is a result", fix)


def _check_braces(code: str) -> None:
    depth = 0
    for brace in re.findall("[{}]", code):
        depth += 1 if brace == "{" else -1
        if depth < 0:
            break
    if depth:
        raise CompileError("the braces in the PTX do not match", "close each `{` with one `}`")


def _check_statement(statement: str) -> None:
    found = _OPCODE.match(statement)
    assert found is not None
    name = found[1]
    if changing := _CHANGING.search(statement):
        raise CompileError(
            f"`lw.ptx` must be pure, but `{changing[0]}` changes as the kernel runs",
            "compute only from the arguments",
        )
    is_label = re.match(r"[{}\s]*[%\w]+\s*:(?!:)", statement)
    if is_label or not name or (name.startswith(".") and name.split(".")[1] != "reg"):
        raise CompileError(
            f"`{statement.strip()};` is neither an instruction nor a `.reg` declaration",
            "`lw.ptx` takes only those, with no labels",
        )
    for deed, (opcodes, fix) in _IMPURE.items():
        if name.split(".")[0] in opcodes.split():
            raise CompileError(f"`lw.ptx` must be pure, but `{name}` {deed}", fix)
