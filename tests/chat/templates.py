"""A template of each family, with the span that it should train."""


def turns(user, assistant, prompt="", before="", after=""):
    """A template with no generation marks, in which @ stands for a turn's content."""
    user, assistant = (text.replace("@", "{{ m.content }}").replace("\n", "{{ '\\n' }}") for text in (user, assistant))
    turn = f"{{% if m.role == 'assistant' %}}{assistant}{{% else %}}{user}{{% endif %}}"
    loop = f"{{% for m in messages %}}{turn}{{% endfor %}}"
    return f"{before}{loop}{{% if add_generation_prompt %}}{{{{ {prompt!r} }}}}{{% else %}}{after}{{% endif %}}"


USER, HEADER = "<|im_start|>user\n@<|im_end|>\n", "<|im_start|>assistant\n"
MARK, UNMARK = "{% generation %}", "{% endgeneration %}"
BETWEEN = "{% if not loop.last %}\n{% endif %}"
FAMILIES = {
    "chatml": (turns(USER, f"{HEADER}@<|im_end|>\n", HEADER), "{}<|im_end|>\n"),
    "eos at the very end": (turns(USER, f"{HEADER}@<|im_end|>\n", HEADER, after="<|eos|>"), "{}<|im_end|>\n"),
    "prompt opens a thought": (turns(USER, f"{HEADER}@<|im_end|>", f"{HEADER}<think>\n"), "{}<|im_end|>"),
    "line feeds between turns only": (turns(USER, f"{HEADER}@<|im_end|>{BETWEEN}", HEADER), "{}<|im_end|>\n"),
    "thought opened or closed": (turns(USER, f"{HEADER}</think>@<|eos|>", f"{HEADER}<think>"), "</think>{}<|eos|>"),
    "always prompts": (turns(USER, f"{HEADER}@<|im_end|>\n", HEADER, after=HEADER), "{}<|im_end|>\n"),
    "headers of plain text": (turns("User:\n@<|eos|>\n", "Bot:\n@<|eos|>\n", "Bot:\n"), "{}<|eos|>\n"),
    "no generation prompt": (turns("{{ bos_token }}[INST] @ [/INST]", " @ {{ eos_token }}"), " {} <|eos|>"),
    "marks around the header": (turns(USER, f"{MARK}{HEADER}@<|im_end|>\n{UNMARK}", HEADER), "{}<|im_end|>\n"),
    "marks without the stop": (turns(USER, f"{HEADER}{MARK}@{UNMARK}<|im_end|>\n", HEADER), "{}<|im_end|>\n"),
    "marks and no header": (turns("@", f"{MARK}@<|eos|>{UNMARK}"), "{}<|eos|>"),
}
