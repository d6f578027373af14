"""Tools that the server would run itself, where later turns have lost the salt. None of them is passed on."""

from typing import Any

from gateway.policy.errors import Refusal, bad_field

_CALLER_TOOLS = (None, "function", "custom", "namespace")


def fence_tools(tools: Any, choice: Any = None) -> list[str]:
    """Take the server's tools out of the list, and give their names.

    Clients offer built-in tools beside their own by default, and a model is free not to call one. The request depends
    on one, and is refused, if it is chosen, if it is an MCP server, or if no other kind of tool is offered.
    """
    if tools is None:
        return []
    if type(tools) is not list or any(type(tool) is not dict for tool in tools):
        raise bad_field("tools", "must be a list of objects.")
    kept, dropped = [], []
    for tool in tools:
        kind = tool.get("type")
        if kind in _CALLER_TOOLS:
            kept.append(tool)
            dropped += fence_tools(tool.get("tools"))
        elif type(kind) is not str or kind.startswith("mcp"):
            raise _needed("tools")
        elif _chooses(choice, tool):
            raise _needed("tool_choice")
        else:
            dropped.append(f"tools.{kind}")
    if dropped and not kept:
        raise _needed("tools")
    tools[:] = kept
    return dropped


def _chooses(choice: Any, tool: dict[str, Any]) -> bool:
    if type(choice) is not dict:
        return False
    return choice.get("type") == tool["type"] or ("name" in tool and choice.get("name") == tool["name"])


def _needed(name: str) -> Refusal:
    problem = "depends on a built-in or MCP tool, which would run on the server."
    return bad_field(name, f"{problem} Offer it as a function tool, and run it in the client.")
