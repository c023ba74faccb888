"""Translating a small part of Python to LLVM, so that host code needs no C compiler.

Every value is a signed 64-bit word, which may be an address:

    p[i]            the word at address p + 8 * i, to read or to assign
    c.name          the address of something in Python's C API
    f(x, y)         a call, of a function in the same module or of an address
    LIMIT, Kind.A   a module's int, as it is at translation

There is `if`, `for ... in range(n)`, `return`, and arithmetic, with `//` only for positive numbers.
"""

from __future__ import annotations

import ast
import inspect
import itertools
from collections.abc import Callable
from types import ModuleType
from typing import Any

Word = Any

# Names for translated code to use. They have no meaning in Python.
c: Any = None
stack: Any = None  # stack(n): the address of n words, which last until the function returns
int32: Any = None  # int32(x): the low half of x with its sign, for a C function's `int` result
to_single: Any = None  # to_single(x): the bits of the f32 nearest to the f64 with the bits x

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


def translate(module: ModuleType) -> tuple[str, list[str]]:
    """The module as LLVM text, and the names it takes from `c`. Private functions stay private."""
    imports: set[str] = set()
    definitions = [
        _Function(node, vars(module), imports).text()
        for node in ast.parse(inspect.getsource(module)).body
        if isinstance(node, ast.FunctionDef)
    ]
    declarations = [f"@{name} = external global i8" for name in sorted(imports)]
    return "\n".join(declarations + definitions), sorted(imports)


class _Function:
    """Variables live in stack cells, which LLVM turns into registers."""

    def __init__(self, node: ast.FunctionDef, scope: dict[str, Any], imports: set[str]) -> None:
        self.node, self.scope, self.imports = node, scope, imports
        self.cells: dict[str, None] = {}
        self.lines: list[str] = []
        self.numbers = itertools.count()

    def text(self) -> str:
        name, parameters = self.node.name, [x.arg for x in self.node.args.args]
        for parameter in parameters:
            self.store(f"%{parameter}", self.cell(parameter))
        self.run(self.node.body[1:] if ast.get_docstring(self.node) else self.node.body)
        linkage = "internal" if name.startswith("_") else ""
        head = f"define {linkage} i64 @{name}({', '.join(f'i64 %{x}' for x in parameters)}) {{"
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
                self.imports.add(name)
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
                callee = f"@{name}"
            case _:
                callee = self.emit(f"inttoptr i64 {self.value(function)} to ptr")
        return self.emit(f"call i64 {callee}({', '.join(f'i64 {x}' for x in arguments)})")
