"""What a tokenizer's version records."""

from tokenmill.json_records import Details, JsonRecord


class Agreement(JsonRecord):
    """The stock libraries gave our ids for these texts, apart from `hf_differs` of them in tokenizer.json."""

    texts: int
    tokens: int
    libraries: list[str]
    hf_differs: int | None = None


class Change(JsonRecord):
    """Bytes per token `before` and `after` growth, and the share of documents whose ids differ."""

    documents: int
    bytes: int
    before: float
    after: float
    changed_share: float


class Growth(JsonRecord):
    parent: str
    parent_digest: str
    added: dict[str, int]
    joined_marks: bool
    new_text: Change | None
    old_text: Change | None


class TokenizerDetails(Details):
    vocab_size: int
    model_type: str | None = None
    lossless: bool | None = None
    encoder: str | None = None
    agreement: Agreement | None = None
    # If it can grow:
    sources: dict[str, int] | None = None
    max_vocab_size: int | None = None
    merges: int | None = None
    room: int | None = None
    # If it was trained:
    trainer: str | None = None
    bytes_per_token: dict[str, float] | None = None
    # If it was imported:
    format: str | None = None
    encoder_reason: str | None = None
    hub_id: str | None = None
    revision: str | None = None
    # If it was grown:
    growth: Growth | None = None
