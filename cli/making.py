"""The command of each flow, made from its settings class: one flag for each field."""

import gc
import inspect
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from cyclopts import Group, Parameter
from pydantic.fields import FieldInfo

from tokenmill.cli.bars import progress_bars
from tokenmill.cli.help import RUNNING, group, group_of
from tokenmill.cli.output import Json, complain, print_blocks, print_json, warn
from tokenmill.errors import CheckError
from tokenmill.flows.catalog import FLOWS
from tokenmill.flows.recipes import S, check_settings, read_recipe
from tokenmill.flows.results import FlowResult
from tokenmill.flows.server.connection import prefect_server
from tokenmill.flows.settings.base import FlowSettings, flag_of, items_of, key_of
from tokenmill.imports import load
from tokenmill.storage.home import resolve_home

_Config = Annotated[
    Path | None, Parameter(help="A TOML recipe with any of these settings. Flags win.", group=group(RUNNING))
]
_Json = Annotated[Json, Parameter(group=group(RUNNING))]
_KEYWORD = inspect.Parameter.KEYWORD_ONLY


def flow_command(name: str) -> Callable[..., int]:
    if name == "run":
        from tokenmill.cli.running import run_pipeline

        return settings_command(FLOWS[name].load_settings(), run_pipeline)  # type: ignore[arg-type]
    command = settings_command(
        FLOWS[name].load_settings(), lambda settings, json: run_flow(name, settings, json=json), name
    )
    if name == "verify":
        from tokenmill.cli.signing import checking_signatures

        return checking_signatures(command)
    return command


def settings_command(model: type[S], run: Callable[[S, bool], int], flow: str | None = None) -> Callable[..., int]:
    """Make a command that calls `run(settings, json)`. That of a flow also takes a recipe."""
    parameters = [
        _parameter(field_name, field, group_of(model, field_name)) for field_name, field in model.model_fields.items()
    ]
    parameters += [inspect.Parameter("config", _KEYWORD, default=None, annotation=_Config)] if flow else []
    parameters += [inspect.Parameter("json", _KEYWORD, default=False, annotation=_Json)]
    signature = inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))

    def command(*positional: Any, **keywords: Any) -> int:
        given = signature.bind(*positional, **keywords).arguments
        config, json = given.pop("config", None), given.pop("json", False)
        for name, field in model.model_fields.items():
            if isinstance(given.get(name), list):
                given[name] = [item for typed in given[name] for item in items_of(field, typed, Path())]
        values = read_recipe(config, flow).values if config else {}
        flags = {key: value for key, value in given.items() if value not in (None, ())}
        return run(check_settings(model, values | flags, config, flags=flags if config else None), json)

    command.__signature__ = signature  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _parameter(name: str, field: FieldInfo, subject: Group) -> inspect.Parameter:
    """Every flag is optional text here. Pydantic converts and checks it later, together with the recipe."""
    flag, types = flag_of(field), (field.annotation, *get_args(field.annotation))
    is_list = list[str] in types or tuple[str, ...] in types
    choices = [str(choice) for kind in types if get_origin(kind) is Literal for choice in get_args(kind)]
    described = Parameter(help=_help(field), show_default=False, choices=choices or None, group=subject)
    if flag.positional and is_list:
        return inspect.Parameter(name, inspect.Parameter.VAR_POSITIONAL, annotation=Annotated[str, described])
    if flag.positional:
        kind = inspect.Parameter.POSITIONAL_ONLY
        return inspect.Parameter(name, kind, default=None, annotation=Annotated[str | None, described])
    base: Any = bool if bool in types else list[str] if is_list else str
    named = Parameter(
        name=f"--{key_of(name, field)}", negative_iterable=(), consume_multiple=flag.many, json_list=False
    )
    return inspect.Parameter(name, _KEYWORD, default=None, annotation=Annotated[base | None, described, named])


def _help(field: FieldInfo) -> str:
    text = " ".join((field.description or "").split())
    if field.is_required():
        return text
    default = field.get_default(call_default_factory=True)
    if isinstance(default, dict):
        default = [f"{key}={value}" for key, value in default.items()]
    if isinstance(default, list | tuple):
        default = ",".join(map(str, default))
    return text if default is None or default is False or default == "" else f"{text} [default: {default}]"


def run_flow(name: str, settings: FlowSettings, *, json: bool, subflows: Iterable[str] = ()) -> int:
    """Run a flow with progress bars, and print its result."""
    # Prefect's log, with a traceback for every mistake in the input, goes to its UI but not to the terminal.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    settings = settings.resolved()
    with prefect_server(resolve_home(settings.home), "trimmed"), progress_bars():
        if settings.dask == "local":
            load("tokenmill.tasks.forking:fork_workers_ahead")(f"tokenmill.flows.{FLOWS[name].module}")
        from tokenmill.flows.base import typed_result  # only now, so that the server boots meanwhile

        for subflow in subflows:
            FLOWS[subflow].load_flow()
        flow = FLOWS[name].load_flow()
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
        result = typed_result(flow, settings)
    return print_result(result, json=json)


def print_result(result: FlowResult, *, json: bool) -> int:
    from tokenmill.flows.report.summary import summarize

    for warning in result.warnings:
        warn(warning)
    if json:
        print_json(result)
    else:
        print_blocks(summarize(result))
    if result.passed is False:
        complain(result.message)
    return CheckError.exit_status if result.passed is False else 0
