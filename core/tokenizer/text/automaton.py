"""The split patterns as state machines, which read each character once and never go back.

Where a regex looks ahead, a machine cuts on trial and takes the cut back if it proves wrong. In "it's", it cuts before
the quote and withdraws that at the s. At most two cuts are on trial at once.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from tokenmill.tokenizer.text.characters import BREAK, LETTER, LOWER, NUMBER, SPACE, SYMBOL, UPPER
from tokenmill.tokenizer.text.patterns import MAX_RUN, WITH_MARKS


class Character(NamedTuple):
    bits: int  # 0 at the end of the text
    text: str  # empty beyond ASCII, but for U+017F, which folds to s


class Spaces(NamedTuple):
    """The state within white space. Each of the first two fields stands for a cut on trial."""

    after_break: bool  # a cut after the last line break, unless another follows
    several: bool  # a cut before the last character, which may lead the next word
    blank: bool  # the last character is U+0020


class Run(NamedTuple):
    """The state within a run of one kind of character, where the pattern caps its length."""

    kind: str
    length: int


State = str | Spaces | Run
START = "start"

_CONTRACTIONS = ("'s", "'t", "'m", "'d", "'re", "'ve", "'ll")
_HALF_CONTRACTIONS = ("'r", "'v", "'l")


class Move(NamedTuple):
    state: State
    cut: bool = False  # before this character
    withdrawn: int = 0  # earlier cuts, taken back first


@dataclass(frozen=True)
class Rules:
    """What the patterns differ in."""

    digits: int  # the most in one word; 0 for any number of them, which a blank may lead
    cased: bool = False  # marks count as letters, and a capital after a small letter starts a word
    contractions: bool = True
    gpt2: bool = False  # only a blank leads a word, line breaks are plain spaces, contractions are in small letters
    whole_ending: bool = False  # white space at the end of the text is one word
    marks: bool = False  # combining marks are letters in every respect

    def move(self, state: State, character: Character) -> Move:
        if self.marks and character.bits & (UPPER | LOWER):
            character = Character(LETTER, character.text)
        if isinstance(state, Spaces):
            return self._after_space(state, character)
        assert isinstance(state, str)
        if state == START:
            return Move(self._first(character))
        if state.startswith("'"):
            return self._after_quote(state, character)
        if state in ("letters", "upper", "upper on trial", "caseless", "lower"):
            return self._after_letter(state, character)
        bits = character.bits
        if state == "symbol" and self._is_letter(bits) and not self.gpt2:
            return Move(self._first(character))
        if state in ("symbol", "symbols") and bits & SYMBOL:
            return Move("symbols")
        if state in ("symbol", "symbols", "tail") and not self.gpt2:
            return Move("tail") if bits & BREAK or (self.cased and character.text == "/") else self._anew(character)
        if state.isdigit() and bits & NUMBER and int(state) != self.digits:
            return Move(str(int(state) + 1) if self.digits else state)
        if state == "break" and bits & SPACE:
            return Move(state) if bits & BREAK else Move(Spaces(True, False, character.text == " "), cut=True)
        return self._anew(character)

    def _anew(self, character: Character) -> Move:
        return Move(self._first(character), cut=True)

    def _is_letter(self, bits: int) -> bool:
        return bool(bits & (UPPER | LOWER if self.cased else LETTER))

    def _first(self, character: Character) -> State:
        """Return the state after a word's first character, or its first letter."""
        bits = character.bits
        if self._is_letter(bits):
            case = {UPPER: "upper", LOWER: "lower"}.get(bits & (UPPER | LOWER), "caseless")
            return case if self.cased else "letters"
        if bits & SPACE:
            return "break" if bits & BREAK and not self.gpt2 else Spaces(False, False, character.text == " ")
        return "1" if bits & NUMBER else "'" if character.text == "'" and not self.cased else "symbol"

    def _after_letter(self, state: str, character: Character) -> Move:
        if not self._is_letter(character.bits):
            quoted = self.cased and self.contractions and character.text == "'"
            return Move("'", cut=True) if quoted else self._anew(character)
        case = self._first(character)
        if state == "lower":
            return self._anew(character) if case == "upper" else Move(state)
        if case == "upper" and state != "upper":  # capitals join what is before them only if a small letter follows
            return Move("upper on trial", cut=state == "caseless")
        return Move(case, withdrawn=state == "upper on trial")

    def _after_quote(self, state: str, character: Character) -> Move:
        """The state is the quote, and the letter after it while that may begin 're, 've or 'll."""
        spelled = state + character.text
        folded = spelled if self.gpt2 else spelled.casefold()
        if character.text and folded in _CONTRACTIONS:
            return Move("done", withdrawn=self.cased or (self.gpt2 and state != "'"))
        if character.text and folded in _HALF_CONTRACTIONS:
            return Move(spelled, cut=self.gpt2)
        if state == "'":
            return self.move("symbol", character)
        return self.move("letters" if not self.cased else "upper" if state.isupper() else "lower", character)

    def _after_space(self, state: Spaces, character: Character) -> Move:
        bits = character.bits
        if (bits & BREAK and not self.gpt2) or (not bits and self.whole_ending):
            return Move("break", withdrawn=state.after_break + state.several)
        if bits & SPACE:
            return Move(Spaces(state.after_break, True, character.text == " "), cut=True, withdrawn=state.several)
        if not bits or (bits & NUMBER and self.gpt2 and self.digits):  # SmolLM2 ends the text at each digit
            return Move("1", cut=True, withdrawn=state.several)
        if self._is_letter(bits) and (state.blank or not self.gpt2):
            return Move(self._first(character))
        if state.blank and (bits & SYMBOL or not self.digits):
            return Move("symbols" if bits & SYMBOL else "1")
        return self._anew(character)


class CodeSafe(Rules):
    """Letters and digits as in a cased pattern. Only a blank leads a word, and all else comes in runs of one kind."""

    def move(self, state: State, character: Character) -> Move:
        if not isinstance(state, Run):
            return super().move(state, character)
        kind = _kind_of_run(character)
        on_trial = state.kind == "blanks" and state.length > 1  # a cut before the last blank, which may lead a word
        if kind == state.kind and state.length < MAX_RUN:
            return Move(Run(kind, state.length + 1), cut=kind == "blanks", withdrawn=on_trial)
        if state.kind == "blanks" and character.bits & (LETTER | SYMBOL):
            return Move(self._first(character))
        return Move(self._first(character), cut=True, withdrawn=on_trial and not character.bits & NUMBER)

    def _first(self, character: Character) -> State:
        if self._is_letter(character.bits) or character.bits & NUMBER:
            return super()._first(character)
        return Run(_kind_of_run(character), 1)

    def _after_quote(self, state: str, character: Character) -> Move:
        spelled = state + character.text
        if character.text and spelled.casefold() in _CONTRACTIONS:
            return Move("done", withdrawn=len(state))
        if character.text and spelled.casefold() in _HALF_CONTRACTIONS:
            return Move(spelled, cut=True)
        return self.move(Run("symbols", 1) if state == "'" else "upper" if state.isupper() else "lower", character)


def _kind_of_run(character: Character) -> str:
    if character.bits & SPACE:
        return "blanks" if character.text == " " else "breaks" if character.bits & BREAK else "other spaces"
    return "symbols" if character.bits & SYMBOL else "none"


RULES = {
    "o200k": Rules(3, cased=True),
    "o200k-digits": Rules(1, cased=True, contractions=False),
    "gpt2": Rules(0, gpt2=True),
    "gpt2-digits": Rules(1, gpt2=True),
    "cl100k": Rules(3, whole_ending=True),
    "llama3": Rules(3),
    "qwen2": Rules(1),
    "code-safe": CodeSafe(3, cased=True),
    "code-safe-digits": CodeSafe(1, cased=True),
}
RULES |= {variant: replace(RULES[name], marks=True) for name, variant in WITH_MARKS.items()}
