"""Chat templates, rendered in Jinja's immutable sandbox with the settings and helpers that transformers gives them.

Two things differ on purpose. The output depends on the conversation alone: the clock stands still, and there is no
`random` filter. And the work is limited.
"""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tokenmill.chat.chatml import render_chatml
from tokenmill.chat.limits import BUDGET, CALL_STEPS, Budget, cost_of, count_loops, counted
from tokenmill.chat.marks import END, START
from tokenmill.chat.options import MAX_TEMPLATE_BYTES
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.messages import BadConversation
from tokenmill.errors import InputError
from tokenmill.progress import CancelledError
from tokenmill.tokenizer.layout import CHATML

TEMPLATE_DATE = datetime(2025, 1, 1)

_NAMED_TOKENS = tuple(f"{name}_token" for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_ATTRIBUTES = frozenset(("first", "last", "index", "index0"))


class _GenerationMarks(Extension):
    """{% generation %}...{% endgeneration %} writes its body between START and END."""

    tags = {"generation"}  # noqa: RUF012 (the base class declares it so)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        start, end = (nodes.Output([nodes.Const(mark)]) for mark in (START, END))
        return nodes.Scope([start, *body, end]).set_lineno(line)


class _Sandbox(ImmutableSandboxedEnvironment):
    """Answers the commonest look-ups, all harmless, without the exceptions that the general rules raise on the way."""

    intercepted_binops = frozenset(("*", "**"))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        context.parent[BUDGET].spend(cost_of(operator, left, right))
        return super().call_binop(context, operator, left, right)

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        if type(function) is LoopContext:  # a recursive loop
            arguments = tuple(counted(context, items) for items in arguments)
        result = super().call(context, function, *arguments, **named)
        context.parent[BUDGET].spend(CALL_STEPS + (len(result) if type(result) is range else 0))
        return result

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if type(obj) is LoopContext and attribute in _LOOP_ATTRIBUTES:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _environment() -> _Sandbox:
    environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationMarks, loopcontrols])
    environment.filters.update({"tojson": _to_json, BUDGET: counted})
    del environment.filters["random"], environment.globals["lipsum"]
    environment.globals.update(
        raise_exception=_raise_exception,
        strftime_now=lambda format: TEMPLATE_DATE.strftime(format),
        dict=lambda *pairs, **items: dict(*pairs, **items),  # the class itself would offer dict.update(message, ...)
    )
    return environment


class ChatTemplate:
    """`config` is the tokenizer's, and gives the template `bos_token` and the like."""

    def __init__(self, source: str, config: Mapping[str, Any]) -> None:
        if len(source) > MAX_TEMPLATE_BYTES:
            raise InputError(f"The chat template is over {MAX_TEMPLATE_BYTES:,} bytes. Give one with --chat-template.")
        self.is_chatml = source.strip() == CHATML.strip()
        environment = _environment()
        try:
            self._compiled = environment.from_string(count_loops(environment.parse(source)))
        except (TemplateSyntaxError, RecursionError, SyntaxError) as error:
            line = f", line {error.lineno}" if isinstance(error, TemplateSyntaxError) else ""
            raise InputError(
                f"The chat template{line}: {error} Correct it, and give it with --chat-template FILE."
            ) from None
        named = {name: config[name] for name in _NAMED_TOKENS if config.get(name)}
        tokens = {name: token["content"] if isinstance(token, dict) else token for name, token in named.items()}
        self._globals = {**environment.globals, **tokens}
        self.eos_token: str | None = tokens.get("eos_token")

    def render(self, conversation: Conversation, add_generation_prompt: bool = False) -> str:
        """Return the text, with START and END wherever the template has generation marks."""
        try:
            if self.is_chatml:
                return render_chatml(conversation, add_generation_prompt)
            variables = {
                "documents": None,
                **conversation.variables,
                **self._globals,
                "messages": conversation.messages,
                "tools": conversation.tools,
                "add_generation_prompt": add_generation_prompt,
                BUDGET: Budget(),
            }
            # Template.render would merge the globals again for every conversation.
            return "".join(self._compiled.root_render_func(self._compiled.new_context(variables, shared=True)))
        except CancelledError:
            raise
        except Exception as error:  # a template is a program, and may fail in any way
            reason = str(error)[:300] or type(error).__name__
            raise BadConversation(
                f"the chat template refuses it ({reason}); change the conversation, or pass --chat-template"
            ) from None
