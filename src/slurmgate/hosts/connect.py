"""The host of a pool."""

from collections.abc import Collection, Mapping

from slurmgate.hosts.here import Here
from slurmgate.hosts.host import Host
from slurmgate.interrupt import Interrupt
from slurmgate.model.config import Pool


def connect(pool: Pool, environ: Mapping[str, str], withheld: Collection[str], interrupt: Interrupt) -> Host:
    """The `withheld` variables reach no command there, as sbatch would hand them on to accounting."""
    if pool["ssh"]:
        from slurmgate.hosts.ssh import Ssh

        return Host(Ssh(pool["ssh"], pool["ssh_options"], pool["python"], environ), interrupt)
    harmless = {name: value for name, value in environ.items() if name not in withheld}
    return Host(Here(harmless, bool(pool["workdir"])), interrupt)
