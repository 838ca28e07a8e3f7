"""How settings appear in a form of the Prefect UI: as text, written as on the command line.

The form's own box for a number drops every character but the digits, so that 100M would become 100. Numbers and tables
stay valid, for programs that start runs.
"""

from typing import Any

_TEXT = {"type": "string", "title": "Text"}
_LAST = ("home", "workers", "dask")
_TITLES = {"integer": "Number", "number": "Number", "object": "JSON"}


def shape_form(schema: dict[str, Any]) -> None:
    """Adapt a JSON schema. The form starts with what is required or most often changed."""
    first = [*schema.get("required", ()), "vocab_size", "model_type"]
    for position, (name, field) in enumerate(schema["properties"].items(), len(first)):
        field["position"] = (
            first.index(name) if name in first else position + len(schema["properties"]) * (name in _LAST)
        )
        if any(choice.get("type") == "array" for choice in field.get("anyOf", [field])):
            field["description"] = f"{field.get('description', '')} Add an item for each.".lstrip()
        _offer_text(field)
        if (default := field.get("default")) == {}:
            del field["default"]
        elif isinstance(default, dict):
            field["default"] = ",".join(f"{key}={value}" for key, value in default.items())
        elif default is not None:
            field["default"] = numbers_as_text(default)


def numbers_as_text(value: Any) -> Any:
    """A form opens on the kind of box that its value needs."""
    if isinstance(value, list):
        return [numbers_as_text(item) for item in value]
    return str(value) if type(value) in (int, float) else value


def _offer_text(field: dict[str, Any]) -> None:
    if field.get("type") in _TITLES:
        own = [key for key in field if key not in ("title", "description", "default", "position")]
        field["anyOf"] = [{key: field.pop(key) for key in own}]
    choices = field.get("anyOf", [field])
    for choice in choices:
        if "items" in choice:
            _offer_text(choice["items"])
    if typed := [choice for choice in choices if choice.get("type") in _TITLES]:
        for choice in typed:
            choice["title"] = _TITLES[choice["type"]]
        if all(choice.get("type") != "string" for choice in choices):
            choices.insert(0, dict(_TEXT))
