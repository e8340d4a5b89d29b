"""Small changes to a file's logic, one at a time. Strings, and so the wording of messages, are left alone."""

import ast
import copy

_SWAPS = {
    ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot, ast.IsNot: ast.Is, ast.In: ast.NotIn, ast.NotIn: ast.In, ast.And: ast.Or, ast.Or: ast.And,
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.FloorDiv, ast.FloorDiv: ast.Mult, ast.Div: ast.Mult,
}  # fmt: skip
_CALLS = {"min": "max", "max": "min", "any": "all", "all": "any"}


def _changes(node):
    """What could stand in the place of this node."""

    def but(**fields):
        other = copy.copy(node)
        vars(other).update(fields)
        return other

    match node:
        case ast.Compare(ops=ops):
            yield from (but(ops=[*ops[:at], _SWAPS[type(op)](), *ops[at + 1 :]]) for at, op in enumerate(ops))
        case ast.BinOp(op=op) | ast.BoolOp(op=op) | ast.AugAssign(op=op) if type(op) in _SWAPS:
            yield but(op=_SWAPS[type(op)]())
        case ast.UnaryOp(op=ast.Not() | ast.USub(), operand=operand):
            yield operand
        case ast.Constant(value=bool(value)):
            yield but(value=not value)
        case ast.Constant(value=int(value) | float(value)):
            yield but(value=value + 1)
        case ast.Call(func=ast.Name(id=name)) if name in _CALLS:
            yield but(func=ast.Name(_CALLS[name], ast.Load()))
        case ast.Raise():
            yield ast.Pass()


def mutants(source):
    """Each is its line, the code before and after, and the whole file's tree, which holds only until the next."""
    tree = ast.parse(source)
    for parent in list(ast.walk(tree)):
        for field, value in ast.iter_fields(parent):
            for at, node in enumerate(value) if isinstance(value, list) else [(None, value)]:
                for change in _changes(node):
                    _put(parent, field, at, ast.copy_location(change, node) if isinstance(change, ast.Pass) else change)
                    yield node.lineno, f"{ast.unparse(node)[:90]}  ->  {ast.unparse(change)[:90]}", tree
                    _put(parent, field, at, node)


def _put(parent, field, at, node):
    if at is None:
        setattr(parent, field, node)
    else:
        getattr(parent, field)[at] = node
