"""The names of the files in a tokenizer's folder."""

INFO_FILE = "tokenmill.json"
SPM_FILE = "spm.model"
HF_FILE = "tokenizer.json"
CONFIG_FILE = "tokenizer_config.json"
TEMPLATE_FILE = "chat_template.jinja"
TOOL_TEMPLATE_FILE = "additional_chat_templates/tool_use.jinja"
GENERATION_FILE = "generation_config.json"

TRAINING_FILE = "training_manifest.json"
HISTORY_FILE = "growth.json"
ANCESTORS_FILE = "ancestors.json"
RECORD_FILES = (TRAINING_FILE, HISTORY_FILE, ANCESTORS_FILE)
"""What a folder of ours may say of its making. An import keeps these."""

HF_PATTERNS = (
    HF_FILE, CONFIG_FILE, TEMPLATE_FILE, TOOL_TEMPLATE_FILE, "chat_template.json", "special_tokens_map.json",
    "added_tokens.json", "config.json", "vocab.json", "merges.txt", "vocab.txt", "*.model",
)  # fmt: skip
"""The files of a Hugging Face model that may shape its tokenizer."""
