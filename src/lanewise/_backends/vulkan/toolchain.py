"""From the writer's text to SPIR-V's words."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from lanewise._backends.vulkan.numbers import CAPABILITIES, OPCODES, OPERANDS
from lanewise._core.targets import Target

_MAGIC, _VERSION = 0x07230203, 0x00010500
_WITHOUT_TYPE = ("OpType", "OpLabel", "OpExtInstImport")
_LITERALS = {"%u64": "<Q", "%f32": "<f", "%f64": "<d"}


@dataclass(frozen=True)
class Assembler:
    """The toolchain of the Vulkan target."""

    version: int = _VERSION

    def assembly(self, text: str) -> str:
        return text

    def registers(self, assembly: str) -> int | None:
        return None

    def binary(self, text: str) -> bytes:
        ids: dict[str, int] = {}
        body: list[int] = []
        for line in filter(None, text.splitlines()):
            tokens = line.split()  # no string of ours has a space in it
            if tokens[0].startswith("%"):
                result, _, *tokens = tokens
                tokens.insert(1 if tokens[0].startswith(_WITHOUT_TYPE) else 2, result)
            opcode, *operands = tokens
            words = []
            for token in operands:
                if token.startswith("%"):
                    words.append(ids.setdefault(token, len(ids) + 1))
                else:
                    words += _literal(token, opcode, operands[0])
            body += [len(words) + 1 << 16 | OPCODES[opcode.removeprefix("Op")], *words]
        return struct.pack(f"<{5 + len(body)}I", _MAGIC, self.version, 0, len(ids) + 1, 0, *body)


def for_target(target: Target) -> Assembler:
    return Assembler()


def _literal(token: str, opcode: str, type: str) -> tuple[int, ...]:
    if token.startswith("!"):
        return (int(token[1:], 16),)
    if token.startswith('"'):
        return _words(token[1:-1].encode() + b"\0")
    if opcode == "OpConstant" and type in _LITERALS:
        return _words(struct.pack(_LITERALS[type], int(token) if type == "%u64" else float(token)))
    if token.isdecimal():
        return (int(token),)
    names = CAPABILITIES if opcode == "OpCapability" else OPERANDS
    return (sum(names[name] for name in token.split("|")),)


def _words(data: bytes) -> tuple[int, ...]:
    count = -(-len(data) // 4)
    return struct.unpack(f"<{count}I", data.ljust(4 * count, b"\0"))
