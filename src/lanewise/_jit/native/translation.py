"""Translating a small part of Python to LLVM, so that host code needs no C compiler.

Every value is a signed 64-bit word, which may be an address:

    p[i]            the word at address p + 8 * i, to read or to assign
    c.name          the address of something in Python's C API
    f(x, y)         a call of an address, or of a Python function, which is translated too
    LIMIT, Kind.A   a module's int, as it is at translation

There is `if`, `for ... in range(n)`, `return`, and arithmetic, with `//` only for positive numbers.
A function that uses nothing from this module also runs as Python, where `p` may be a list.
"""

from __future__ import annotations

import ast
import inspect
import itertools
import linecache
from collections.abc import Callable, Iterable
from types import FunctionType, SimpleNamespace
from typing import Any

Word = Any  # a number, an address to index or a function to call, as a machine's word is

# Names for translated code to use. They have no meaning in Python.
c: Word = None
stack: Word = None  # stack(n): the address of n words, which last until the function returns
int32: Word = None  # int32(x): the low half of x with its sign, for a C function's `int` result
to_single: Word = None  # to_single(x): the bits of the f32 nearest to the f64 with the bits x

_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "sdiv"}
_ARITHMETIC |= {ast.BitAnd: "and", ast.BitOr: "or", ast.LShift: "shl", ast.RShift: "ashr"}
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle"}
_COMPARISONS |= {ast.Gt: "sgt", ast.GtE: "sge"}
_CONVERSIONS = {
    "int32": ("trunc i64 {} to i32", "sext i32 {} to i64"),
    "to_single": (
        "bitcast i64 {} to double",
        "fptrunc double {} to float",
        "bitcast float {} to i32",
        "zext i32 {} to i64",
    ),
}


def positions_in(record: type) -> SimpleNamespace:
    """The position of each field of a named tuple, by its name, for translated code to index by."""
    return SimpleNamespace(**{name: n for n, name in enumerate(vars(record)["_fields"])})


def translate(entries: Iterable[FunctionType]) -> tuple[str, list[str]]:
    """LLVM's text for these functions and all that they call, and the names they take from `c`."""
    unit = _Unit(entries)
    definitions = []
    while unit.pending:
        function = unit.pending.pop()
        linkage = "" if function in unit.entries else "internal"
        translated = _Translator(unit.syntax(function), function.__globals__, unit)
        definitions.append(translated.text(unit.symbol(function), linkage))
    imports = sorted(unit.imports)
    declarations = [f"@{name} = external global i8" for name in imports]
    return "\n".join(declarations + definitions), imports


class _Unit:
    """The functions that are translated together."""

    def __init__(self, entries: Iterable[FunctionType]) -> None:
        self.entries = [*entries]
        self.pending = self.entries.copy()
        self.imports: set[str] = set()
        self._symbols = {function: f"@{function.__name__}" for function in self.entries}
        self._files: dict[str, dict[str, ast.FunctionDef]] = {}

    def symbol(self, function: FunctionType) -> str:
        """A function's name in LLVM. One that is new is also put down to be translated."""
        if function not in self._symbols:
            self._symbols[function] = f"@{function.__module__}.{function.__name__}"
            self.pending.append(function)
        return self._symbols[function]

    def syntax(self, function: FunctionType) -> ast.FunctionDef:
        path = function.__code__.co_filename
        if path not in self._files:
            body = ast.parse("".join(linecache.getlines(path, function.__globals__))).body
            self._files[path] = {x.name: x for x in body if isinstance(x, ast.FunctionDef)}
        return self._files[path][function.__name__]


class _Translator:
    """One function's translation. Variables live in stack cells, which LLVM makes registers."""

    def __init__(self, node: ast.FunctionDef, scope: dict[str, Any], unit: _Unit) -> None:
        self.node, self.scope, self.unit = node, scope, unit
        self.cells: dict[str, None] = {}
        self.lines: list[str] = []
        self.numbers = itertools.count()

    def text(self, symbol: str, linkage: str) -> str:
        parameters = [x.arg for x in self.node.args.args]
        for parameter in parameters:
            self.store(f"%{parameter}", self.cell(parameter))
        self.run(self.node.body[1:] if ast.get_docstring(self.node) else self.node.body)
        head = f"define {linkage} i64 {symbol}({', '.join(f'i64 %{x}' for x in parameters)}) {{"
        cells = [f"{cell} = alloca i64" for cell in self.cells]
        return "\n".join([head, *cells, *self.lines, "ret i64 0", "}"])

    def fresh(self) -> str:
        return f"t.{next(self.numbers)}"

    def emit(self, instruction: str) -> str:
        result = f"%{self.fresh()}"
        self.lines.append(f"{result} = {instruction}")
        return result

    def cell(self, name: str) -> str:
        self.cells[f"%{name}.cell"] = None
        return f"%{name}.cell"

    def store(self, value: str, pointer: str) -> None:
        self.lines.append(f"store i64 {value}, ptr {pointer}")

    def load(self, pointer: str) -> str:
        return self.emit(f"load i64, ptr {pointer}")

    def compare(self, predicate: str, a: str, b: str) -> str:
        return self.emit(f"zext i1 {self.emit(f'icmp {predicate} i64 {a}, {b}')} to i64")

    def branch(self, test: str, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        yes, no, end = self.fresh(), self.fresh(), self.fresh()
        self.lines.append(f"br i1 {self.emit(f'icmp ne i64 {test}, 0')}, label %{yes}, label %{no}")
        for label, body in ((yes, then), (no, otherwise)):
            self.lines.append(f"{label}:")
            body()
            self.lines.append(f"br label %{end}")
        self.lines.append(f"{end}:")

    def choose(self, test: str, then: Callable[[], str], otherwise: Callable[[], str]) -> str:
        cell = self.cell(self.fresh())
        self.branch(test, lambda: self.store(then(), cell), lambda: self.store(otherwise(), cell))
        return self.load(cell)

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self.value(value)
            case ast.Assign([target], value):
                self.store(self.value(value), self.place(target))
            case ast.AugAssign(target, operator, value):
                self.store(self.value(ast.BinOp(target, operator, value)), self.place(target))
            case ast.Return(ast.expr() as value):
                self.lines += [f"ret i64 {self.value(value)}", f"{self.fresh()}:"]
            case ast.If(test, body, otherwise):
                self.branch(self.value(test), lambda: self.run(body), lambda: self.run(otherwise))
            case ast.For(target, ast.Call(ast.Name("range"), [count]), body, []):
                self.loop(self.place(target), self.value(count), body)
            case _:
                raise SyntaxError(f"`{ast.unparse(node)}` cannot be translated")

    def loop(self, counter: str, count: str, body: list[ast.stmt]) -> None:
        def iterate() -> None:
            self.run(body)
            self.store(self.emit(f"add i64 {self.load(counter)}, 1"), counter)
            self.lines += [f"br label %{top}", f"{self.fresh()}:"]

        top = self.fresh()
        self.store("0", counter)
        self.lines += [f"br label %{top}", f"{top}:"]
        self.branch(self.compare("slt", self.load(counter), count), iterate, lambda: None)

    def place(self, node: ast.expr) -> str:
        if isinstance(node, ast.Name):
            return self.cell(node.id)
        assert isinstance(node, ast.Subscript)
        base = self.emit(f"inttoptr i64 {self.value(node.value)} to ptr")
        return self.emit(f"getelementptr i64, ptr {base}, i64 {self.value(node.slice)}")

    def value(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(int(number)):
                return str(int(number))
            case ast.Attribute(ast.Name("c"), name):
                self.unit.imports.add(name)
                return self.emit(f"ptrtoint ptr @{name} to i64")
            case ast.Attribute(ast.Name(owner), name):
                return str(int(getattr(self.scope[owner], name)))
            case ast.Name(name) if f"%{name}.cell" not in self.cells:
                return str(int(self.scope[name]))
            case ast.Name() | ast.Subscript():
                return self.load(self.place(node))
            case ast.BinOp(a, operator, b) if type(operator) in _ARITHMETIC:
                name = _ARITHMETIC[type(operator)]
                return self.emit(f"{name} i64 {self.value(a)}, {self.value(b)}")
            case ast.Compare(a, [relation], [b]) if type(relation) in _COMPARISONS:
                return self.compare(_COMPARISONS[type(relation)], self.value(a), self.value(b))
            case ast.UnaryOp(ast.Not(), a):
                return self.compare("eq", self.value(a), "0")
            case ast.BoolOp(connective, [a, *others]):
                first, rest = self.value(a), ast.BoolOp(connective, others)
                if not others:
                    return first
                if isinstance(connective, ast.And):
                    return self.choose(first, lambda: self.value(rest), lambda: first)
                return self.choose(first, lambda: first, lambda: self.value(rest))
            case ast.IfExp(test, a, b):
                return self.choose(self.value(test), lambda: self.value(a), lambda: self.value(b))
            case ast.Call(function, arguments, []):
                return self.call(function, [*map(self.value, arguments)])
        raise SyntaxError(f"`{ast.unparse(node)}` cannot be translated")

    def call(self, function: ast.expr, arguments: list[str]) -> str:
        match function:
            case ast.Name("stack"):
                memory = self.emit(f"alloca i64, i64 {arguments[0]}")
                return self.emit(f"ptrtoint ptr {memory} to i64")
            case ast.Name(name) if name in _CONVERSIONS:
                (result,) = arguments
                for step in _CONVERSIONS[name]:
                    result = self.emit(step.format(result))
                return result
            case ast.Name(name) if inspect.isfunction(self.scope.get(name)):
                callee = self.unit.symbol(self.scope[name])
            case _:
                callee = self.emit(f"inttoptr i64 {self.value(function)} to ptr")
        return self.emit(f"call i64 {callee}({', '.join(f'i64 {x}' for x in arguments)})")
