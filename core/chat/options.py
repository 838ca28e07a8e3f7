"""The settings of `shard --chat`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tokenmill.errors import InputError
from tokenmill.io.files import read_small_text
from tokenmill.options import Count, Flag, Options

MAX_TEMPLATE_BYTES = 200_000
OVERLONG = "overlong"  # the reason under which --on-overlong drop counts


class ChatOptions(Options):
    chat: bool = False
    """Read conversations, and store a loss mask beside the tokens."""

    chat_template: Annotated[str | None, Flag(path=True)] = None
    """A Jinja file to use instead of the tokenizer's own chat template."""

    chat_template_text: Annotated[str | None, Flag(text=True)] = Field(default=None, max_length=MAX_TEMPLATE_BYTES)
    """The template's text, in place of a file. A run records its template as this setting."""

    system_prompt: Annotated[str | None, Flag(text=True)] = None
    """A system turn to put in front of each conversation that has none."""

    train_on: Literal["all", "last", "each"] = "all"
    """Which assistant turns are trained. `each` makes a separate example for each such turn."""

    max_length: Count | None = Field(default=None, gt=0)
    """The most tokens in one conversation."""

    on_overlong: Literal["drop", "truncate", "fail"] = "drop"
    """What happens to a conversation longer than --max-length. Truncation removes whole trailing turns first."""

    prompt_field: str = "prompt"
    """The field with the prompt, in prompt/completion records."""

    completion_field: str = "completion"
    """The field with the answer, in prompt/completion records."""

    @model_validator(mode="after")
    def _check_chat(self) -> Self:
        changed = [name for name, field in ChatOptions.model_fields.items() if getattr(self, name) != field.default]
        if changed and not self.chat:
            raise ValueError(f"--{changed[0].replace('_', '-')} applies to conversations; add --chat")
        if "on_overlong" in changed and self.max_length is None:
            raise ValueError("--on-overlong needs a limit; add --max-length")
        return self

    def resolved(self) -> Self:
        """Replace a template's path by its text, so that step keys and recorded runs depend on no other file."""
        settings = super().resolved()
        if settings.chat_template is None:
            return settings
        text = _read_template(Path(settings.chat_template))
        return settings.model_copy(update={"chat_template": None, "chat_template_text": text})


def _read_template(path: Path) -> str:
    text = read_small_text(path, "chat template", MAX_TEMPLATE_BYTES)
    if ("{{" not in text and "{%" not in text) or path.suffix.lower() == ".json":
        raise InputError(f"{path}: not a Jinja template. Give a file such as a model's chat_template.jinja.")
    return text.replace("\r\n", "\n")
