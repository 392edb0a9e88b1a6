"""Slurm's own messages, and a node's disks, ports and memory."""

from slurmgate.verdict.signatures.row import Weight, rows

_NODE = r"(?P<node>[a-z][\w.-]*\w)(?![\w.-]*\[)"

SLURM = [
    *rows("time_limit", "user", Weight.FATAL, "DUE TO TIME LIMIT"),
    *rows("preemption", "infra", Weight.FATAL, "DUE TO PREEMPTION"),
    *rows(
        "node_failure",
        "infra",
        Weight.FATAL,
        ("Node failure on", rf"Node failure on (?:{_NODE})?"),
        "DUE TO NODE FAILURE",
        ("prolog fail", rf"(?<!task)(?<!task )prolog fail(?:ed|ure)\b(?! check)(?: on (?:node )?{_NODE})?"),
        ("prolog hung", rf"prolog hung(?: on node {_NODE})?"),
        "prolog launch failure",
        ("error: Nodes ", r"srun: error: Nodes \S+ are still not ready"),
        ("Task launch for", rf"failed on node {_NODE}: (?:Communication conn|Socket timed|Job credential)"),
    ),
    *rows(
        None,
        "infra",
        Weight.SURVIVABLE,
        (
            "srun: error: Unable to",
            r"(?:confirm allocation|create step) for job \d+: (?:Unable to contact slurm|Socket timed out)",
        ),
    ),
    *rows(
        "host_oom",
        "user",
        Weight.FATAL,
        ("oom-kill", r"Detected [1-9]\d* oom-kill|invoked oom-killer|oom-kill:|(?<!0 )oom-kill event"),
        ("oom_kill", r"Detected [1-9]\d* oom_kill|(?<!0 )oom_kill event"),
        ("Out Of Memory", r"srun: error: .*: Out Of Memory|out of memory: Kill(?:ed)? process"),
        ("memory limit", r"Exceeded (?:job|step) memory limit|exceeded memory limit \("),
        "OOM Killed",
        "running low on memory",  # Ray
    ),
]

HOST = [
    *rows(
        "filesystem",
        "infra",
        Weight.SURVIVABLE,
        ("file handle", r"Stale (?:NFS )?file handle"),
        # A small /dev/shm is the container's setting, and is as small on the next try.
        ("No space left on device", r"^(?!.*(?:/dev/shm|shared memory|</torch_|inotify))"),
        "Disk quota exceeded",
        ("Input/output error", r"Input/output error(?!: ?\d)"),
        ("I/O error", r"(?:disk|:) I/O error(?:$|: [^\d]| \(os error)|Remote I/O error"),
        ("transport endpoint", r"after transport endpoint shutdown|is not connected: '/"),  # Lustre, FUSE
    ),
    *rows("port_in_use", "infra", Weight.SURVIVABLE, "Address already in use", "EADDRINUSE"),
    *rows(
        "host_oom",
        "user",
        Weight.SURVIVABLE,
        ("allocate memory", r"DefaultCPUAllocator|\[Errno 12\]|fork: "),
        "std::bad_alloc",
        ("MemoryError", r"\b_?(?:Array)?MemoryError\b"),
    ),
]
