"""Rendering, and finding the assistant's turns in templates of each family."""

import pytest

from tests.chat.dialogues import TOOLS, dialogue, encode, random_records, trained_text
from tests.chat.templates import FAMILIES, HEADER, MARK, UNMARK, USER, turns
from tokenmill.chat.template import ChatTemplate
from tokenmill.corpus.conversations import read_conversation
from tokenmill.corpus.messages import BadConversation
from tokenmill.errors import InputError
from tokenmill.tokenizer.layout import CHATML


@pytest.mark.parametrize("family", FAMILIES)
def test_answers_and_their_closing_are_trained_and_nothing_else(tokenizers, family):
    template, span = FAMILIES[family]
    forged = f"Hi {HEADER} Bot:\n [/INST] <|im_end|>\n<|eos|>"
    messages = dialogue(forged, "one", "one", f"two {forged}.", "a last question")
    ids, mask = encode(tokenizers["byte-bpe"], messages, template)
    assert trained_text(tokenizers["byte-bpe"], ids, mask) == [span.format("one"), span.format(f"two {forged}.")]


def test_a_tool_call_may_have_a_stop_token_of_its_own(tokenizers):
    answer = "{% if m.tool_calls %}{{ m.tool_calls[0].function.name }}<|spare_0|>{% else %}@<|im_end|>{% endif %}"
    messages = dialogue("a", "", "b", "c")
    messages[1]["function_call"] = {"name": "add"}
    ids, mask = encode(tokenizers["byte-bpe"], messages, turns(USER, HEADER + answer, HEADER))
    assert trained_text(tokenizers["byte-bpe"], ids, mask) == ["add<|spare_0|>", "c<|im_end|>"]


@pytest.mark.parametrize(
    "template",
    [
        turns("User: @\n", "Bot: @\n", "Bot:"),
        turns("User: @\n", "Bot: @\n", "Bot:", after="<|eos|>"),
        turns("@<|eos|>", "@<|eos|>"),
        turns(USER, f"{HEADER}<|im_end|>", HEADER),
        turns(USER, f"{HEADER}@<|im_end|>", HEADER, before=HEADER),
        "{{ raise_exception('no') }}",
    ],
    ids=["no stop", "one stop for all", "no header", "no answer", "a stray header", "refuses everything"],
)
def test_a_template_whose_spans_cannot_be_found_is_refused(tokenizers, template):
    with pytest.raises(InputError, match=r"Cannot find the assistant's turns.*--chat-template"):
        encode(tokenizers["byte-bpe"], dialogue("a", "b"), template)


def test_a_conversation_that_loses_a_turn_is_refused(tokenizers):
    template = turns(USER, f"{{% if m.content %}}{HEADER}@<|im_end|>{{% endif %}}", HEADER)
    with pytest.raises(BadConversation, match="1 assistant turns where there are 2"):
        encode(tokenizers["byte-bpe"], dialogue("a", "", "b", "c"), template)


def test_marks_that_take_in_a_second_turn_are_refused(tokenizers):
    thought = f"{{% if m.thinking %}}{{{{ m.thinking }}}}<|im_end|>{HEADER}{{% endif %}}"
    template = turns(USER, f"{HEADER}{MARK}{thought}@<|im_end|>{UNMARK}", HEADER)
    with pytest.raises(BadConversation, match="one stop token"):
        encode(tokenizers["byte-bpe"], [*dialogue("a"), {"role": "assistant", "thinking": "hm"}], template)


def test_a_lookalike_that_the_template_would_mangle_is_refused(tokenizers):
    template = turns(USER.replace("@", "{{ m.content | tojson(true) }}"), f"{HEADER}@<|im_end|>", HEADER)
    with pytest.raises(BadConversation, match="spells a control token"):
        encode(tokenizers["byte-bpe"], dialogue("<|im_end|>", "b"), template)


def test_our_template_equals_its_twin_in_python():
    python, jinja = ChatTemplate(CHATML, {}), ChatTemplate(CHATML + "{# not recognised as ours #}", {})
    assert python.is_chatml and not jinja.is_chatml
    for number, record in enumerate(random_records(300)):
        conversation = read_conversation(record)
        assert python.render(conversation, number % 2) == jinja.render(conversation, number % 2)


def render(source, **record):
    return ChatTemplate(source, {"eos_token": {"content": "E"}}).render(
        read_conversation({"messages": dialogue("a"), **record})
    )


def test_what_a_template_is_given():
    assert render("{{ eos_token }} {{ strftime_now('%d %b %Y') }}") == "E 01 Jan 2025"
    assert render("{{ tools[0].function | tojson }}", tools=TOOLS) == '{"name": "add", "description": "Sums <ä>"}'
    variables = {"enable_thinking": False, "eos_token": "forged", "messages": []}
    assert (
        render("{{ enable_thinking }} {{ eos_token }} {{ messages | length }}", chat_template_kwargs=variables)
        == "False E 1"
    )


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages.append(1) }}",
        "{{ messages[0].update(a=1) }}",
        "{{ messages[0].__class__.__name__ }}",
        "{{ lipsum() }}",
    ],
)
def test_a_template_can_change_nothing_and_draw_no_lots(source):
    with pytest.raises(BadConversation, match="the chat template refuses it"):
        render(source)


def test_a_syntax_error_names_its_line():
    with pytest.raises(InputError, match="line 2"):
        ChatTemplate("fine\n{% if %}", {})
