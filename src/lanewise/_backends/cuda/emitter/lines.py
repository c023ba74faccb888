"""LLVM's debug metadata, as far as a profiler needs it to show Python lines."""

from __future__ import annotations

import os

from lanewise._core.errors import Span


def _quoted(text: str) -> str:
    return '"' + "".join(f"\\{byte:02X}" for byte in os.fsencode(text)) + '"'


class LineTable:
    """The locations in one kernel. Library code counts as the user's line that called it."""

    def __init__(self, name: str, first: Span) -> None:
        self._numbers: dict[str, int] = {}
        file = self._file(first.user_frames()[0])
        self._unit = self._node(
            f"distinct !DICompileUnit(language: DW_LANG_C, file: {file}, isOptimized: true, "
            "emissionKind: DebugDirectivesOnly)"
        )
        self.kernel = self._node(
            f"distinct !DISubprogram(name: {_quoted(name)}, file: {file}, unit: {self._unit}, "
            f"line: {first.user_frames()[0].line}, type: !DISubroutineType(types: !{{}}), "
            "spFlags: DISPFlagDefinition)"
        )

    def _node(self, text: str) -> str:
        return f"!{self._numbers.setdefault(text, len(self._numbers))}"

    def _file(self, span: Span) -> str:
        return self._node(f'!DIFile(filename: {_quoted(span.file)}, directory: "")')

    def location(self, span: Span) -> str:
        frame = span.user_frame()
        file = self._file(frame)
        scope = self._node(
            f"!DILexicalBlockFile(scope: {self.kernel}, file: {file}, discriminator: 0)"
        )
        return self._node(f"!DILocation(line: {frame.line}, scope: {scope})")

    def text(self) -> str:
        version = self._node('!{i32 2, !"Debug Info Version", i32 3}')
        lines = [f"!llvm.dbg.cu = !{{{self._unit}}}", f"!llvm.module.flags = !{{{version}}}"]
        return "\n".join([*lines, *(f"!{n} = {text}" for text, n in self._numbers.items()), ""])
