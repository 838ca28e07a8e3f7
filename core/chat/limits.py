"""A limit on the work that a template does for one conversation. It counts steps, so it is the same on any machine."""

from collections.abc import Iterable, Sized
from typing import Any

from jinja2 import TemplateError, nodes, pass_context
from jinja2.runtime import Context

from tokenmill import progress

MAX_STEPS = 5_000_000  # a turn of a loop is one
CALL_STEPS = 10
BUDGET = "the budget"  # a variable and a filter that no template can name

_STEPS_UNCHECKED = 10_000


class Budget:
    def __init__(self) -> None:
        self._spent, self._next_check = 0, _STEPS_UNCHECKED

    def spend(self, steps: int) -> None:
        self._spent += steps
        if self._spent > self._next_check:
            if self._spent > MAX_STEPS:
                raise TemplateError(f"it takes over {MAX_STEPS:,} steps, which is the limit")
            self._next_check = min(self._spent + _STEPS_UNCHECKED, MAX_STEPS)
            progress.check_cancelled()


def count_loops(template: nodes.Template) -> nodes.Template:
    """Send what each loop goes over through `counted`, which costs far less than counting each turn."""
    for loop in list(template.find_all(nodes.For)):
        loop.iter = nodes.Filter(loop.iter, BUDGET, [], [], None, None, lineno=loop.lineno)
    return template


@pass_context
def counted(context: Context, items: Iterable[Any]) -> Iterable[Any]:
    listed = items if isinstance(items, Sized) else list(items)
    context.parent[BUDGET].spend(len(listed))
    return listed


def cost_of(operator: str, left: Any, right: Any) -> int:
    """Return about the size of what `*` or `**` would make."""
    if operator == "**":
        return left.bit_length() * max(right, 0) * CALL_STEPS if type(left) is type(right) is int else 0
    items, times = (left, right) if isinstance(left, Sized) else (right, left)
    return len(items) * max(times, 0) if isinstance(items, Sized) and isinstance(times, int) else 0
