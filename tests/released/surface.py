"""The public surface: flags as users type them, settings, and Python's names and signatures.

It is a table of groups, such as a command or a function. Each has members, such as flags or parameters, with traits.
"""

import dataclasses
import importlib
import inspect
import json

from prefect import Flow
from pydantic import BaseModel

from tokenmill.cli.app import make_app

MODULES = [f"tokenmill{name}" for name in ("", ".actions", ".distill", ".flows", ".loader", ".storage")]
_PROTOCOLS = {"__len__", "__getitem__", "__iter__", "__enter__", "__exit__"}
_UNDOCUMENTED = {"ActionTokenizer()", "Artifact.of", "Artifact.file", "Artifact.subfolder"}


def surface():
    groups = dict(_commands(()))
    for module in map(importlib.import_module, MODULES):
        groups[module.__name__] = {name: {} for name in module.__all__}
        for name in module.__all__:
            groups |= {f"{module.__name__}.{group}": members for group, members in _python(name, getattr(module, name))}
    return json.loads(json.dumps(groups))


def _commands(words):
    app = make_app(words)
    for word in words:
        app = app[word]
    if words and app.default_command:
        yield f"tokenmill {' '.join(words)}", dict(_flags(app))
    for word in app:
        if not word.startswith("-"):
            yield from _commands((*words, word))


def _flags(app):
    for argument in app.assemble_argument_collection():
        traits = {"takes": "nothing" if argument.is_flag() else "a value"}
        if argument.is_var_positional() or argument.parameter.consume_multiple:
            traits["takes"] = "values"
        elif argument.token_count()[1]:
            traits["repeats"] = True
        if choices := argument.get_choices():
            traits["choices"] = list(choices)
        traits |= _default(argument.field_info.default, required=argument.required)
        flags = [name for name in argument.names if name.startswith("-")]
        for flag in flags:
            yield flag, traits if flag == flags[0] else {"negates" if flag in argument.negatives else "is": flags[0]}
        if argument.index is not None:
            yield f"argument {argument.index + 1}", traits


def _default(value, *, required):
    if required:
        return {"required": True}
    return {} if value is inspect.Parameter.empty else {"default": value}


def _python(name, value):
    if isinstance(value, Flow):
        yield f"{name}()", _parameters(value.fn)
    elif not inspect.isclass(value):
        yield f"{name}()", _parameters(value)
    elif issubclass(value, BaseModel):
        yield (
            name,
            {
                key: _default(field.get_default(call_default_factory=True), required=field.is_required())
                for key, field in value.model_fields.items()
            },
        )
    elif issubclass(value, Exception):
        yield name, {f"is a {base.__name__}": {} for base in value.__mro__[1:] if issubclass(base, Exception)}
    else:
        yield from _class(name, value)


def _class(name, cls):
    """Attributes that only an instance has are read by `program.py`."""
    own = {key for base in cls.__mro__ if base.__module__.startswith("tokenmill") for key in vars(base)}
    keys = {key for key in own if (key in _PROTOCOLS or key[0] != "_") and f"{name}.{key}" not in _UNDOCUMENTED}
    if dataclasses.is_dataclass(cls):  # a record is handed out, and never made by its user
        keys |= {field.name for field in dataclasses.fields(cls)}
    elif f"{name}()" not in _UNDOCUMENTED:
        yield f"{name}()", _parameters(cls)
    methods = {key for key in keys if callable(getattr(cls, key, None))}
    yield name, {key: {"method": key in methods} for key in keys}
    yield from ((f"{name}.{key}()", _parameters(getattr(cls, key))) for key in methods - _PROTOCOLS)


def _parameters(function):
    found = {}
    for position, each in enumerate(p for p in inspect.signature(function).parameters.values() if p.name != "self"):
        variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        found[each.name] = _default(each.default, required=each.default is each.empty and not variadic)
        if each.kind <= each.VAR_POSITIONAL:
            found[each.name]["position"] = position
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY, each.VAR_KEYWORD):
            found[each.name]["keyword"] = True
    return found


def breaks(old, new):
    """Yield each way in which a program written against the surface `old` could fail on `new`."""
    for group, members in old.items():
        if group not in new:
            yield f"{group} is gone"
            continue
        for member in dict.fromkeys([*members, *new[group]]):
            was, now = members.get(member), new[group].get(member)
            if now is None:
                yield f"{group}: {member} is gone"
            elif was is None and now.get("required"):
                yield f"{group}: {member} is new, and required"
            elif was is not None and not _keeps(was, now):
                yield f"{group}: {member} was {was}, and is {now}"


def _keeps(was, now):
    if "choices" in now and not ("choices" in was and set(was["choices"]) <= set(now["choices"])):
        return False
    if now.get("required") and not was.get("required"):
        return False
    return all(key in now and now[key] == was[key] for key in was.keys() - {"choices", "required"})


def dumps(groups):
    """Return JSON with a line for each member, so that a diff shows just what changed."""

    def lines(members):
        return ",".join(f"\n  {json.dumps(key)}: {json.dumps(members[key], sort_keys=True)}" for key in sorted(members))

    return "{\n" + ",\n".join(f" {json.dumps(key)}: {{{lines(groups[key])}\n }}" for key in sorted(groups)) + "\n}\n"
