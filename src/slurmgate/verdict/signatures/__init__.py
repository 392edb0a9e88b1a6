"""The signs that logs give of a failure. Data only: `reader.py` weighs them against each other.

A row is a phrase, or a phrase and a regular expression that the same line must also match. Case is
ignored. The phrase is what makes the search fast, so it should be rare in healthy logs. The first
row that fits a line decides.
"""

from slurmgate.agent.protocol import Blame
from slurmgate.verdict.signatures.fetching import CONTAINER, DOWNLOAD
from slurmgate.verdict.signatures.gpu import GPU, INTERCONNECT
from slurmgate.verdict.signatures.machine import HOST, SLURM
from slurmgate.verdict.signatures.row import Signature, Weight
from slurmgate.verdict.signatures.workload import HARMLESS, SYMPTOMS, USER

__all__ = ["SIGNATURES", "Signature", "Weight", "blame_of"]

SIGNATURES = (*HARMLESS, *SLURM, *GPU, *INTERCONNECT, *CONTAINER, *DOWNLOAD, *HOST, *SYMPTOMS, *USER)


def blame_of(cause: str | None) -> Blame:
    """A cause that can be either's, as a failed download can, is no evidence against infrastructure."""
    return "infra" if {row.blame for row in SIGNATURES if row.cause == cause} == {"infra"} else "user"
