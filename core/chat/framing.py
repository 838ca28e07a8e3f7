"""Whether a manifest's header and stop tokens are the template's, judged from what a server would send and await.

Spans are verified against those, so they must not rest on the encoder's study of the template.
"""

import re
from collections.abc import Collection, Iterator
from itertools import takewhile

from tokenmill.chat import probes
from tokenmill.chat.escaping import any_of
from tokenmill.chat.marks import without_spans
from tokenmill.chat.probes import ANSWERS, DIALOGUE, QUESTIONS, RESULT
from tokenmill.chat.serving import Serving
from tokenmill.chat.template import ChatTemplate
from tokenmill.corpus.messages import BadConversation

_PART_OF_A_TAG = re.compile("(?:<[^<>]*)?")  # all that "<think>" in a prompt shares with "</think>" in an answer


def framing_faults(
    template: ChatTemplate, controls: Collection[str], header: str, result_end: str | None, stops: Collection[str]
) -> Iterator[str]:
    """`header` is empty, and `result_end` None, where the template has none."""

    def ends_prompt(end: str, last: str, prompted: str, answered: str) -> bool:
        pairs = zip(*(without_spans(text).partition(last)[2] for text in (prompted, answered)), strict=False)
        shared = "".join(pair[0] for pair in takewhile(lambda pair: pair[0] == pair[1], pairs))
        _, found, rest = shared.rpartition(end)
        return bool(found and (_PART_OF_A_TAG.fullmatch(rest) or any(name.startswith(rest) for name in controls)))

    prober = probes.Prober(template)
    try:
        prompted, dialogue = template.render(prober.plain(DIALOGUE[:1]), True), template.render(prober.plain(DIALOGUE))
    except BadConversation:
        yield "the template refuses a plain dialogue"
        return
    if header and not ends_prompt(header, QUESTIONS[0], prompted, dialogue.partition(ANSWERS[0])[0]):
        yield "the header is not what the template's generation prompt ends with"
    if result_end:
        exchange = [*Serving(prober).messages(probes.calling()), probes.RESULT_TURN]
        answered = prober.attempt([*exchange, DIALOGUE[3]]).partition(ANSWERS[1])[0]
        if not ends_prompt(result_end, RESULT, prober.attempt(exchange, True), answered):
            yield "an answer to a tool's result does not start where the template's prompt ends"
    # Where a last answer has no closing, the model must write the first token of the next turn.
    last, earlier = dialogue.partition(ANSWERS[1])[2], dialogue.partition(ANSWERS[0])[2].partition(QUESTIONS[1])[0]
    control = re.compile(any_of(controls))
    closing = without_spans(last if control.search(last) else earlier)
    written = re.search(f"(?:{control.pattern})+", closing)
    if not written or set(control.findall(written[0])).isdisjoint(stops):
        yield "no stop id is among the control tokens that follow an answer in the template"
