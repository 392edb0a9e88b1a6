"""Choosing the next probes. A pure function of the samples so far, which is what makes resuming simple."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from slurmgate.bisect.criteria import Criterion, Focus, Judgement, verify_ends
from slurmgate.bisect.samples import Sample


@dataclass(frozen=True)
class Answer:
    criterion: Criterion
    judgements: dict[int, Judgement]  # by position, of every candidate that was probed
    last_good: int
    first_bad: int

    @property
    def suspects(self) -> range:
        """More than one where the candidates before the first bad one had to be skipped."""
        return range(self.last_good + 1, self.first_bad + 1)

    @property
    def good_again(self) -> list[int]:
        return [
            at for at, judged in self.judgements.items() if at > self.first_bad and judged.verdict == "good"
        ]


@dataclass(frozen=True)
class Search:
    count: int  # of candidates
    focus: Focus
    parallel: int
    repeat: int

    def step(self, samples: Mapping[int, Sequence[Sample]]) -> Answer | list[int]:
        """The answer, or the positions to probe next; one may appear several times."""
        ends = (0, self.count - 1)
        verified = verify_ends(samples.get(ends[0], ()), samples.get(ends[1], ()), self.focus, self.repeat)
        if isinstance(verified, int):
            wanted = [end for taken in range(verified) for end in ends if len(samples.get(end, ())) <= taken]
            return wanted[: self.parallel]
        judgements = {at: verified.judge(taken) for at, taken in sorted(samples.items()) if taken}
        judgements[ends[0]] = Judgement("good", judgements[ends[0]].why)
        judgements[ends[1]] = Judgement("bad", judgements[ends[1]].why)
        first_bad = min(at for at, judged in judgements.items() if judged.verdict == "bad")
        last_good = max(
            at for at, judged in judgements.items() if judged.verdict == "good" and at < first_bad
        )
        between = range(last_good + 1, first_bad)
        wanted = (
            [at for at in between if at in judgements and judgements[at].verdict == "unsure"]
            or _spread([at for at in between if at not in judgements], self.parallel)
            # One outlier may have steered the search here. If a verdict turns, the search goes on.
            or [at for at in (last_good, first_bad) for _ in range(judgements[at].unconfirmed)]
        )
        return wanted[: self.parallel] or Answer(verified, judgements, last_good, first_bad)


def _spread(positions: list[int], count: int) -> list[int]:
    """Those that cut the list into equal parts."""
    if len(positions) <= count:
        return positions
    return [positions[(len(positions) + 1) * part // (count + 1) - 1] for part in range(1, count + 1)]
