"""Without `model_input_names` in its configuration, transformers 4 gives `token_type_ids`, which `generate` refuses.

A stored tokenizer lacks the key, which would change its digest. The folders that we write for a model have it.
"""

from pathlib import Path

from tokenmill.errors import TokenmillError
from tokenmill.io.files import read_json, write_json
from tokenmill.tokenizer.formats.names import CONFIG_FILE

_KEY = "model_input_names"


def lacks_model_inputs(folder: Path) -> bool:
    """Tell whether the folder has a configuration that needs the key. A model of pairs does take `token_type_ids`."""
    try:
        config = read_json(folder / CONFIG_FILE)
    except (TokenmillError, OSError):
        return False
    return isinstance(config, dict) and config.keys().isdisjoint({_KEY, "sep_token"})


def name_model_inputs(folder: Path) -> None:
    if lacks_model_inputs(folder):
        write_json(folder / CONFIG_FILE, {_KEY: ["input_ids", "attention_mask"], **read_json(folder / CONFIG_FILE)})
