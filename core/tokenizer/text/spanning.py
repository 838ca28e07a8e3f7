"""The state machines of the patterns under which tokens span words. `automaton.py` says how a machine works."""

from dataclasses import dataclass

from tokenmill.tokenizer.text.automaton import RULES, START, Character, Move, Rules, State
from tokenmill.tokenizer.text.characters import BREAK, LOWER, NUMBER, SPACE, UPPER
from tokenmill.tokenizer.text.patterns import PHRASES

WHOLE_LINES = "whole lines"
"""As `lines`, but with no cut at digits. It is the pattern of no file: only the trainers use it."""

_IN_A_WORD = ("upper", "upper on trial", "caseless", "lower", "done")


@dataclass(frozen=True)
class Lines:
    """A line goes with the white space after it, but for a last blank, which leads the next line."""

    digits: int  # the most in one word; 0 if they are like any other character

    def move(self, state: State, character: Character) -> Move:
        assert isinstance(state, str)
        bits, on_trial = character.bits, state == "blank"  # a cut before that blank
        if state in ("ending", "blank") and (bits & SPACE or not bits):
            blank = character.text == " "
            return Move("blank" if blank else "ending", cut=blank, withdrawn=on_trial)
        if bits & NUMBER and self.digits:
            if state.isdigit() and int(state) < self.digits:
                return Move(str(int(state) + 1))
            return Move("1", cut=state != START)
        return Move("ending" if bits & BREAK else "line", cut=state == "ending" or state.isdigit())


@dataclass(frozen=True)
class Phrases:
    """A cased pattern, less its cuts at a single blank between two words of letters."""

    words: Rules

    def move(self, state: State, character: Character) -> Move:
        if state == "gap":
            move = self.words.move(self.words.move(START, Character(SPACE, " ")).state, character)
            return move._replace(withdrawn=1) if character.bits & (UPPER | LOWER) else move
        half_contraction = isinstance(state, str) and state.startswith("'") and state != "'"
        if character.text == " " and (state in _IN_A_WORD or half_contraction):
            return Move("gap", cut=True)
        return self.words.move(state, character)


SPANNING_RULES: dict[str, Lines | Phrases] = {"lines": Lines(3), "lines-digits": Lines(1), WHOLE_LINES: Lines(0)}
SPANNING_RULES |= {variant: Phrases(RULES[name]) for name, variant in PHRASES.items()}
