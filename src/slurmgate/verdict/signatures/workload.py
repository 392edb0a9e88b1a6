"""The workload's own failures, what follows from any failure, and what only looks like one."""

from slurmgate.verdict.signatures.row import Weight, rows

HARMLESS = rows(
    None,
    "user",
    Weight.HARMLESS,
    "Unable to register cu",  # cuDNN, cuFFT and cuBLAS factories, when two libraries bring XLA
    "failed call to cuInit",  # TensorFlow, in a data loader that was given no GPU
    ("leaked", r"leaked (?:semaphore|shared_memory|\d+ (?:instances|types|functions))"),
    "NCCL INFO",
    "Pyspy failed",  # SGLang's attempt to dump stacks after a hang
    "memory limit at some point",  # older Slurm, also in jobs that succeed
)

SYMPTOMS = [
    *rows(
        None,
        "user",
        Weight.SYMPTOM,
        "collective operation timeout",
        "watchdog got stuck",
        "NCCL error",
        "NCCL communicator was aborted",
        "ncclRemoteError",
        "ncclSystemError",
        "Connection closed by",
        "Connection reset by peer",
        "EngineDeadError",  # vLLM, also at a normal shutdown
        "Watchdog timeout",  # SGLang
        "Received sigquit from a child",
        "JAX distributed service detected",
        ("error: ", r"Dist(?:Backend|Network|Store)Error|Socket Timeout"),
        ("error: ", r"DEADLINE_EXCEEDED|UNAVAILABLE: |CancelledError|Timed out waiting"),
        # SIGTERM is how a healthy service ends.
        ("error: ", r"srun: error: \S+ tasks? [\d,-]+: (?!Segm|Terminated|Exited with exit code 143\b)"),
        ("Exception: ", r"SignalException"),
    ),
    *rows(
        "container",
        "user",
        Weight.WRAPPER,
        ("pyxis", r"failed to import docker image|couldn't start container|failed to create container"),
        ("FATAL: ", r"While (?:making image|performing build)|Unable to (?:pull|handle) docker"),
        ("FATAL: ", r"container creation failed"),
    ),
    *rows(
        "user_code",
        "user",
        Weight.WRAPPER,
        "ChildFailedError",
        "CalledProcessError",
        "ProcessExitedException",
        "ProcessRaisedException",
        ("Error: ", r"Engine (?:core initialization|process) failed|See (?:root cause|stack trace)"),
        ("Error: ", r"ActorDiedError|exited unexpectedly|Executor worker returned error"),
        ("Exception: ", r"WorkerProc initialization failed"),
        ("Error: ", r"EOFError|BrokenPipeError|killed by signal"),
        ("Error: ", r"ConnectionRefusedError|Error: .*(?:Connection refused|Cannot connect to host)"),
        "No matching distribution found",
        "terminate called after throwing",  # C++; the next line says what
    ),
]

USER = [
    *rows(
        "user_code",
        "user",
        Weight.FATAL,
        ("Assertion", r"\bAssertion [`'\"].*failed|\bAssertion failed"),
        "Segmentation fault",
    ),
    *rows(
        "user_code",
        "user",
        Weight.GENERIC,
        ("not found", r": command not found|\bsh: \d+: \S+: not found"),
        ("error: ", r"error: (?:unrecognized arguments|the following arguments|argument \S+: )"),
        ("error: ", r"error: execve\(\)|\.(?:c|cc|cpp|cu|h)(?::\d+:\d+|\(\d+\)): (?:fatal )?error: "),
        ("error: ", r"(?:CUDA|HIP) error: |Fatal Python error: "),
        ("No such file or directory", r": line \d+: |can't open file|^(?:ba)?sh: "),
        ("Permission denied", r": line \d+: |^(?:ba)?sh: "),
        ("syntax error", r": line \d+: "),
        ("error: ", r"Error: (?:No such (?:option|command)|Missing (?:option|argument)|Invalid value for)"),
        ("No module named", r"python[\d.]*: No module named"),
        "' panicked at ",  # Rust
        "unbound variable",
        "error while loading shared libraries",
        ("FAILED ", r"(?-i:\bFAILED (?:<test>|\((?:failures|errors)=))"),
    ),
]
