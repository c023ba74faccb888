"""The intermediate representation. `nodes` states its rules; `ops` lists its operations."""

from lanewise._compiler.ir import ops
from lanewise._compiler.ir.builder import Builder, Term
from lanewise._compiler.ir.nodes import (
    FALSE,
    TRUE,
    AccessRule,
    Array,
    ArrayAccess,
    Attributes,
    Const,
    Effect,
    Function,
    Kind,
    Level,
    Op,
    Param,
    Region,
    Table,
    Undef,
    Value,
)
from lanewise._compiler.ir.printer import format_function
from lanewise._compiler.ir.verifier import verify

__all__ = [
    "FALSE",
    "TRUE",
    "AccessRule",
    "Array",
    "ArrayAccess",
    "Attributes",
    "Builder",
    "Const",
    "Effect",
    "Function",
    "Kind",
    "Level",
    "Op",
    "Param",
    "Region",
    "Table",
    "Term",
    "Undef",
    "Value",
    "format_function",
    "ops",
    "verify",
]
