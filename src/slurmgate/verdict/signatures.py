"""The signs that logs give of a failure. Data only: `reader.py` weighs them against each other.

A row is a phrase, or a phrase and a regular expression that the same line must also match. Case is
ignored. The phrase is what makes the search fast, so it should be rare in healthy logs. The first
row that fits a line decides.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto

from slurmgate.agent.protocol import Blame


class Weight(Enum):
    FATAL = auto()  # no process carries on after it
    SURVIVABLE = auto()  # the cause, unless the log shows that the job went on
    GENERIC = auto()  # survivable, and yields to a specific cause in the same traceback
    WRAPPER = auto()  # reports that a child failed; the child's own words are better
    SYMPTOM = auto()  # what the other ranks say when one has failed
    HARMLESS = auto()


@dataclass(frozen=True)
class Signature:
    cause: str | None
    blame: Blame
    weight: Weight
    phrase: str
    pattern: str = ""  # a group called `node` names the implicated node
    as_warning: bool = False  # its source prints it as a warning even when it is fatal

    def fits(self, text: str) -> bool:
        return not self.pattern or re.search(self.pattern, text, re.IGNORECASE) is not None

    def node_in(self, text: str) -> str | None:
        match = re.search(self.pattern, text, re.IGNORECASE)
        return match.groupdict().get("node") if match else None


def _rows(
    cause: str | None, blame: Blame, weight: Weight, *rows: str | tuple[str, str], as_warning: bool = False
) -> list[Signature]:
    pairs = ((row, "") if isinstance(row, str) else row for row in rows)
    return [Signature(cause, blame, weight, phrase.lower(), regex, as_warning) for phrase, regex in pairs]


def _xid(*codes: int) -> tuple[str, str]:
    return "xid", rf"\bXid(?: \([^)]*\))?(?: error| code)?[:= ] ?(?:{'|'.join(map(str, codes))})\b(?![.:]\d)"


def _status(codes: str, context: str = "") -> list[tuple[str, str]]:
    """The ways in which HTTP clients report one of these codes, on a line that also has `context`."""
    reply = (
        rf"(?:\b(?:{codes}) (?:Client|Server) Error|(?:HTTP ?Error|error ?:?|status(?:[ _]code)?:?|code:?"
        rf"|too many|HTTP(?:/[\d.]+)?)[ =(']{{1,2}}(?:{codes})\b(?![.]\d))"
    )
    phrases = (
        "client error",
        "server error",
        "http error",
        "httperror",
        "error code",
        "error responses",
        "returned error",
        "http status",
        "status code",
        "too many requests",
        "service unavailable",
        "bad gateway",
    )
    return [(phrase, rf"^(?=.*?(?:{context})).*?{reply}") for phrase in phrases]


# From NVIDIA's Xid catalogue: memory errors, and codes whose remedy is to reset the GPU or the machine.
# Those it says to ignore, such as 63 and 92, are left out; so is 45, which follows a fault or a kill.
_HARDWARE_XIDS = (46, 48, 54, 62, 64, 74, 79, 94, 95, 109, 110, 119, 120, 136, 140, 143, 158, 171, 172)
_NVLINK_XIDS = (144, 145, 146, 147, 148, 149, 150, 155)
_APPLICATION_XIDS = (13, 25, 31, 43)

_BUSY = "429|500|502|503|504"
_REFUSED = "400|401|403|404"
_REGISTRY = (
    r"pyxis|enroot|docker|from daemon|registry|nvcr\.io|ghcr\.io|quay\.io|/v2/\S+/(?:manifests|blobs)/"
    r"|apptainer|singularity|oci image|pull(?:ing)? image|\[ERROR\] URL "
)
# An error from the server under test is no failed download, so a download must be named.
_HUB = (
    r"huggingface|hf\.co\b|HfHub|modelscope|pypi|pythonhosted|conda|github|download|/simple/|/resolve/"
    r"|while getting|failed to fetch|amazonaws|googleapis|\bcurl: |\bpip\b|\.whl\b"
)
_NETWORK = (
    r"timed out|timeout|connection (?:reset|broken|aborted)|temporary failure in name"
    r"|IncompleteRead|unexpected EOF"
)
_NODE = r"(?P<node>[a-z][\w.-]*\w)(?![\w.-]*\[)"

_HARMLESS = _rows(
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

_SLURM = [
    *_rows("time_limit", "user", Weight.FATAL, "DUE TO TIME LIMIT"),
    *_rows("preemption", "infra", Weight.FATAL, "DUE TO PREEMPTION"),
    *_rows(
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
    *_rows(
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

_GPU = [
    *_rows("gpu_oom", "user", Weight.FATAL, ("out of memory", r"NCCL WARN .*out of memory")),
    *_rows(
        "gpu_hardware",
        "infra",
        Weight.FATAL,
        _xid(*_HARDWARE_XIDS),
        ("xid", rf"^(?!.*non-?fatal).*?(?:{_xid(*_NVLINK_XIDS)[1]}|\bSXid \(.*\bFatal)"),
        ("uncorrectable", r"uncorrectable (?:ECC|NVLink|double bit|hardware) errors?\b"),
        ("uncorrectable", r"(?:ECC|NVLINK)_?UNCORRECTABLE|hipErrorECCNotCorrectable"),
        "fallen off the bus",
        "GPU is lost",
        "GPU_IS_LOST",
        "GPU requires reset",
        "RmInitAdapter failed",
        "Unable to determine the device handle",
        "over nvlink or a hardware error",
        ("GPU Hang", r"GPU Hang\b(?! (?:detection|detector|watchdog|timeout|check))"),
        ("bit ECC error", r"double.bit ECC error"),
        ("amdgpu", r"amdgpu.*(?:GPU reset begin|ring \S+ timeout|device lost from bus)"),
    ),
    *_rows(
        "gpu_hardware",
        "infra",
        Weight.SURVIVABLE,
        "CUDA unknown error",
        ("unknown error", r"(?:CUDA (?:\w+ )?(?:error|failure)|Error 999)\W+(?:999\W+)?unknown error"),
        "system not yet initialized",  # the fabric manager is down
        as_warning=True,
    ),
    *_rows(
        "gpu_hardware",
        "infra",
        Weight.SURVIVABLE,
        "NVIDIA-SMI has failed",
        "Failed to initialize NVML",
        ("nvml error", r"nvml error: (?:driver|unknown)"),
        ("NVMLError_", r"NVMLError_(?:DriverNotLoaded|GpuIsLost|LibRmVersionMismatch|Unknown)"),
        "busy or unavailable",
        ("CUDA error", r"CUDA error:? \(?999\b"),
        ("CUDA_ERROR_", r"CUDA_ERROR_(?:UNKNOWN|NO_DEVICE|SYSTEM_NOT_READY|DEVICE_UNAVAILABLE)\b"),
        ("cudaError", r"cudaError(?:Unknown|NoDevice|SystemNotReady|DevicesUnavailable)\b"),
        "error: device not ready",
        "CUDA driver initialization failed",
        "-capable device is detected",
        ("GPUs are available", r"No (?:CUDA|HIP) GPUs are available"),
        "Found no NVIDIA driver",
        "No devices were found",
        "hipErrorNoDevice",
    ),
    *_rows(
        "gpu_oom",
        "user",
        Weight.SURVIVABLE,
        ("out of memory", r"(?:CUDA|HIP|GPU|XPU|RESOURCE.EXHAUSTED|Allocator \(GPU).{0,200}out of memory"),
        ("OutOfMemoryError", r"^(?!.*java\.lang).*OutOfMemoryError"),
        ("ERROR_OUT_OF_", r"(?:CUDA|HIP)_ERROR_OUT_OF_MEMORY|HSA_STATUS_ERROR_OUT_OF_RESOURCES"),
        ("RESOURCE_EXHAUSTED", r"RESOURCE_EXHAUSTED.{0,80}allocat"),
        "OOM when allocating",
        "hipErrorOutOfMemory",
        "cudaErrorMemoryAllocation",
        "_STATUS_ALLOC_FAILED",
        "No available memory for the cache blocks",  # vLLM
        ("KV cache", r"Error: .*larger than the (?:available KV cache|maximum number of tokens that)"),
        "less than desired GPU memory",
        ("Not enough memory", r"mem.fraction.static"),  # SGLang
        ("OutOfMemory (", r"Error Code \d"),  # TensorRT
    ),
    *_rows(
        "user_code",
        "user",
        Weight.FATAL,
        _xid(*_APPLICATION_XIDS),
        "illegal memory access",
        ("CUDA_ERROR_", r"CUDA_ERROR_(?:ILLEGAL_|LAUNCH_FAILED|MISALIGNED|NO_BINARY|ASSERT)"),
        "unspecified launch failure",
        "device-side assert triggered",
        "no kernel image is available",
        "Memory access fault by GPU",
        "hipErrorNoBinaryForGpu",
        ("HSA_STATUS_ERROR_", r"HSA_STATUS_ERROR_(?:EXCEPTION|MEMORY_|ILLEGAL_)"),
        ("NCCL error", r"invalid (?:usage|argument)"),
        "Duplicate GPU detected",
    ),
]

_INTERCONNECT = [
    *_rows(
        "interconnect",
        "infra",
        Weight.FATAL,
        ("NET/IB", r"Got (?:completion|CQE).*(?:error|status)|async fatal event|The error is fatal"),
        ("NET/OFI", r"completed with error.*(?:unresponsive|unreachable|timeout|timed out)"),
        ("retry count", r"retry count(?:er)? exceeded"),
        "RETRY EXCEEDED ERROR",
        "IBV_WC_RETRY_EXC_ERR",
    ),
    *_rows(
        "interconnect",
        "infra",
        Weight.SURVIVABLE,
        ("NET/IB", r"Got async (?:error )?(?:event|error) ?: ?(?:port error|.*catastrophic|.*fatal)"),
        ("ibv_modify_qp failed", r"timed out|unreachable"),
        as_warning=True,
    ),
]

_CONTAINER = [
    *_rows(
        "container",
        "infra",
        Weight.SURVIVABLE,
        *_status(_BUSY, _REGISTRY),
        "toomanyrequests",
        ("squashfs", r"SQUASHFS error|(?:can't|cannot) find a (?:valid )?SQUASHFS superblock"),
        ("squashfs", r"invalid squashfs|doesn't look like a squashfs|squashfs.*(?:corrupt|truncated)"),
        "filesystem failed because",  # unsquashfs, on a cut-off image
        ("checksum mismatch", _REGISTRY),
        ("Invalid image format", r"\[ERROR\] Invalid image format"),  # enroot, on a damaged file
        ("pyxis", rf"curl: \((?:7|18|28|35|52|56|92)\)|pyxis.*(?:{_NETWORK})"),
        "TLS handshake timeout",
    ),
    *_rows(
        "container",
        "user",
        Weight.SURVIVABLE,
        *_status(_REFUSED, _REGISTRY),
        "manifest unknown",
        "pull access denied",
        "access to the resource is denied",
        "unauthorized: authentication required",
        "Invalid image reference",
        "invalid reference format",
        "could not open image",
        ("pyxis", r"\[ERROR\] No such file|enroot-mount: failed to mount.*No such file"),
        "unsatisfied condition: cuda",
    ),
]

_DOWNLOAD = [
    *_rows(
        "download",
        "infra",
        Weight.SURVIVABLE,
        *_status(_BUSY, _HUB),
        ("HTTPError", rf"urllib\.error\.HTTPError: HTTP Error (?:429|50[234])|HubHTTPError: .?(?:{_BUSY})"),
        ("ConnectionPool(host=", rf"host='[^']*(?:{_HUB}).*(?:{_NETWORK})"),
        ("failure in name resolution", _HUB),
        ("CondaHTTPError", rf"HTTP (?:000|{_BUSY})"),
        "CAS service error",  # Hugging Face's Xet storage
    ),
    *_rows(
        "download",
        "user",
        Weight.SURVIVABLE,
        *_status(_REFUSED, _HUB),
        "GatedRepoError",
        "RepositoryNotFoundError",
        "RevisionNotFoundError",
        "is not a valid model identifier",
    ),
]

_HOST = [
    *_rows(
        "filesystem",
        "infra",
        Weight.SURVIVABLE,
        ("file handle", r"Stale (?:NFS )?file handle"),
        # A small /dev/shm is the container's setting, and is as small on the next try.
        ("No space left on device", r"^(?!.*(?:/dev/shm|shared memory|</torch_|inotify))"),
        "Disk quota exceeded",
        ("Input/output error", r"Input/output error(?!: ?\d)"),
        "Remote I/O error",
        ("transport endpoint", r"after transport endpoint shutdown|is not connected: '/"),  # Lustre, FUSE
    ),
    *_rows("port_in_use", "infra", Weight.SURVIVABLE, "Address already in use", "EADDRINUSE"),
    *_rows(
        "host_oom",
        "user",
        Weight.SURVIVABLE,
        ("allocate memory", r"DefaultCPUAllocator|\[Errno 12\]|fork: "),
        "std::bad_alloc",
        ("MemoryError", r"\b_?(?:Array)?MemoryError\b"),
    ),
]

_SYMPTOMS = [
    *_rows(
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
        ("error: ", r"srun: error: \S+ tasks? [\d,-]+: (?!Segm)"),
        ("Exception: ", r"SignalException"),
    ),
    *_rows(
        "container",
        "user",
        Weight.WRAPPER,
        ("pyxis", r"failed to import docker image|couldn't start container|failed to create container"),
        ("FATAL: ", r"While making image|Unable to (?:pull|handle) docker|container creation failed"),
    ),
    *_rows(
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
    ),
]

_USER = [
    *_rows(
        "user_code",
        "user",
        Weight.FATAL,
        ("Assertion", r"\bAssertion [`'\"].*failed|\bAssertion failed"),
        "Segmentation fault",
    ),
    *_rows(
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
        "unbound variable",
        "error while loading shared libraries",
        ("FAILED ", r"(?-i:\bFAILED (?:<test>|\((?:failures|errors)=))"),
    ),
]

SIGNATURES = (*_HARMLESS, *_SLURM, *_GPU, *_INTERCONNECT, *_CONTAINER, *_DOWNLOAD, *_HOST, *_SYMPTOMS, *_USER)
