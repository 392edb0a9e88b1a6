"""Rules out most secrets in a large block of output, at less cost than searching for each."""

import sys

WORD = 8
STRIDE = 3  # words
LONG = WORD * (STRIDE + 1) - 1  # a string of this length covers one sampled word, wherever it lies
FEW = 16  # searches cost as much as one sampling


class Prefilter:
    def __init__(self, forms: list[bytes]) -> None:
        self._forms = forms
        self._by_word: dict[int, set[bytes]] = {}
        for form in forms:
            for at in range(WORD * STRIDE) if len(form) >= LONG else ():
                word = int.from_bytes(form[at : at + WORD], sys.byteorder)
                self._by_word.setdefault(word, set()).add(form)
        self._words = set(self._by_word)

    def candidates(self, data: bytes) -> list[bytes]:
        """Includes every form that `data` holds."""
        forms = self.without_absent_bytes(data)
        if sum(len(form) >= LONG for form in forms) <= FEW:
            return forms
        sample = memoryview(data)[: len(data) // WORD * WORD].cast("Q")[::STRIDE]
        seen = {form for word in self._words.intersection(sample) for form in self._by_word[word]}
        return [form for form in forms if len(form) < LONG or form in seen]

    def without_absent_bytes(self, data: bytes) -> list[bytes]:
        """Looking for one byte is many times faster than for a string, and most logs lack many bytes."""
        absent: set[int] = set()
        forms = []
        for form in self._forms:
            if absent.isdisjoint(form):
                lacking = next((byte for byte in form[:LONG] if byte not in data), None)
                if lacking is None:
                    forms.append(form)
                else:
                    absent.add(lacking)
        return forms
