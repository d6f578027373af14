"""Run in a source tree, it describes what that tree offers. It reads a JSON list of Python names, and prints JSON.

It runs against the release as well as today's code, so it may use only what both have.
"""

import importlib
import inspect
import json
import re
import sys
from functools import reduce
from pathlib import Path
from types import ModuleType

WITHOUT_DJANGO = ("gateway", "simulator")


class StandIn(ModuleType):
    """For LiteLLM, which has an environment of its own. The plug-in only has to be importable here."""

    __path__ = ()

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (), {})


def is_ours(thing):
    module = sys.modules.get(getattr(thing, "__module__", None))
    path = Path(getattr(module, "__file__", None) or "/")
    return path.is_relative_to(Path.cwd()) and not path.is_relative_to(sys.prefix)


def parameters(thing):
    if not (inspect.isroutine(thing) or inspect.isclass(thing)):
        return None
    try:
        signature = inspect.signature(thing)
    except ValueError:  # A class that has the constructor of a built-in type.
        return None
    return [(each.name, each.kind.name, each.default is not each.empty) for each in signature.parameters.values()]


def members(cls):
    """What our own classes give it: methods, attributes and fields."""
    ours = [vars(base) for base in cls.__mro__ if is_ours(base)]
    names = {name for body in ours for name in [*body, *body.get("__annotations__", ())]}
    return {name for name in names | set(getattr(cls, "__members__", ())) if not name.startswith("_")}


def describe(names):
    """The parameters of each name that resolves, and of the members of each class. A value has None."""
    found = {}
    for name in names:
        module, *path = name.split(":")
        try:
            thing = reduce(getattr, path, importlib.import_module(module))
        except (ImportError, AttributeError):
            continue
        found[name] = parameters(thing)
        if inspect.isclass(thing):
            # Ours are the ones that must stay. One that a library's base class has taken over is still there.
            ours = members(thing)
            for member in ours | {member for member in dir(thing) if not member.startswith("_")}:
                declared = inspect.getattr_static(thing, member, None)
                method = inspect.isfunction(declared) or isinstance(declared, classmethod | staticmethod)
                key = f"{name}.{member}" if member in ours else f"inherited {name}.{member}"
                found[key] = parameters(getattr(thing, member)) if method else None
    return found


def routes(patterns, prefix=""):
    from django.contrib.admindocs.views import simplify_regex

    for entry in patterns:
        path = prefix + re.sub(r"<[^>]+>", "{}", simplify_regex(str(entry.pattern))).removeprefix("/")
        if hasattr(entry, "url_patterns"):
            yield from routes(entry.url_patterns, path)
        else:
            yield f"portal /{path}"
            if entry.name and not path.startswith("api/"):
                yield f"portal /{path} is named {entry.name}"


def flags():
    import click
    from django.core.management import get_commands, load_command_class

    from portal.cli import main

    for name in main.list_commands(context := click.Context(main)):
        yield f"saltern {name}"
        for parameter in main.get_command(context, name).params:
            is_option = isinstance(parameter, click.Option)
            for flag in [*parameter.opts, *parameter.secondary_opts] if is_option else ["ARGUMENT"]:
                yield f"saltern {name} {flag}"
                yield from (f"saltern {name} {flag} {choice}" for choice in getattr(parameter.type, "choices", ()))
                if parameter.envvar:
                    yield f"saltern {name} {flag} from {parameter.envvar}"
                if not parameter.required:
                    yield f"saltern {name} without {flag}"
    for name, app in get_commands().items():
        if (Path.cwd() / app.partition(".")[0]).is_dir():
            usage = load_command_class(app, name).create_parser("manage", name).format_help()
            yield f"saltern manage {name}"
            yield from (f"saltern manage {name} {flag}" for flag in re.findall(r"--[a-z][\w-]+", usage))


def main():
    names = json.load(sys.stdin)
    for name in ("", ".integrations", ".integrations.custom_logger", ".proxy", ".proxy._types"):
        sys.modules[f"litellm{name}"] = StandIn(f"litellm{name}")
    python = describe(name for name in names if name.startswith(WITHOUT_DJANGO))

    import django
    from django.db.migrations.loader import MigrationLoader
    from django.urls import get_resolver

    django.setup()
    python |= describe(name for name in names if not name.startswith(WITHOUT_DJANGO))

    from drf_spectacular.generators import SchemaGenerator

    from gateway.contract import ROUTES
    from portal.celery import app

    app.loader.import_default_modules()
    assert Path(sys.modules["portal"].__file__).parent.parent == Path.cwd(), "Another tree was imported."

    def queue_of(task):
        return app.amqp.router.route({}, task)["queue"].name

    surface = {
        "python": python,
        "routes": [*routes(get_resolver().url_patterns), *(f"gateway {name} {ROUTES[name]}" for name in ROUTES)],
        "flags": list(flags()),
        "tasks": {name: queue_of(name) for name in app.tasks if not name.startswith("celery.")},
        "migrations": [".".join(node) for node in MigrationLoader(None).graph.nodes],
        "schema": SchemaGenerator().get_schema(public=True),
    }
    json.dump(surface, sys.stdout, default=str)


if __name__ == "__main__":
    main()
