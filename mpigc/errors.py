"""The failures that mpigc explains to its user, rather than showing a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the file, the key or line, and the mend."""

    exit_status = 2


class TrainingError(RuntimeError):
    """A run that started and could not finish."""

    exit_status = 1


def suggest(word: str, choices: Iterable[str]) -> str:
    """End a message about an unknown `word` with the nearest choice, or else with all of them."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from: {', '.join(by_folded.values())}."
