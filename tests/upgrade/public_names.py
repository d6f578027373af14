"""Which Python names of a source tree are public, by the rule in CONTRIBUTING.md. It only reads the files."""

import ast
import re
import tomllib

#: Code that is reached through something else: a URL, or the few names that the rest of the release imports from it.
INTERNAL = {
    "pages and API": r"(?!web\.).*\.(operations|views|api|forms|urls|templatetags)(\..+)?",
    "isolation suite": r"isolation\.(probes|suite)\..+",
    "import": r"tenants\.imports\..+",
    "simulator": r"simulator\..+",
}


def public_names(root):
    """`module` or `module:name` for each."""
    packages = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["mypy"]["packages"]
    trees = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
        for package in [*packages, "tests"]
        for path in sorted((root / package).rglob("*.py"))
        if "migrations" not in path.parts
    }
    used = {
        (module, name)
        for user, tree in trees.items()
        for module, name in _imported(tree)
        if user.startswith("tests.") or _part(user) != _part(module)
    }
    names = []
    for module, tree in trees.items():
        if module.startswith("tests") or module in {"gateway.__main__", "portal.__main__"}:  # Importing runs those.
            continue
        offered = [name for name in _defined(tree) if not _part(module) or (module, name) in used]
        names += [f"{module}:{name}" for name in offered]
        if offered or not _part(module):
            names.append(module)
    return sorted(set(names))


def _part(module):
    return next((part for part, pattern in INTERNAL.items() if re.fullmatch(pattern, module)), None)


def _defined(tree):
    names = []
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name("__all__")], value):
                names += ast.literal_eval(value)
            case ast.Assign(value=ast.Call(ast.Attribute(attr="getLogger") | ast.Name("TypeVar" | "ParamSpec"))):
                pass
            case ast.Assign(targets):
                names += [part.id for target in targets for part in ast.walk(target) if _is_stored(part)]
            case ast.AnnAssign(ast.Name(name)):
                names.append(name)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                names.append(name)
    return [name for name in names if not name.startswith("_")]


def _is_stored(node):
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def _imported(tree):
    """Yields the module and name of `from module import name`, and of `from package import module; module.name`."""
    modules = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                modules[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                yield node.module, alias.name
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name(module), name) if module in modules:
                yield modules[module], name
