"""GPUs, and the network between them."""

from slurmgate.verdict.signatures.row import Weight, rows

# From NVIDIA's Xid catalogue: memory errors, and codes whose remedy is to reset the GPU or the machine.
# Those it says to ignore, such as 63 and 92, are left out; so is 45, which follows a fault or a kill.
_HARDWARE_XIDS = (46, 48, 54, 62, 64, 74, 79, 94, 95, 109, 110, 119, 120, 136, 140, 143, 158, 171, 172)
_NVLINK_XIDS = (144, 145, 146, 147, 148, 149, 150, 155)
_APPLICATION_XIDS = (13, 25, 31, 43)


def _xid(*codes: int) -> tuple[str, str]:
    return "xid", rf"\bXid(?: \([^)]*\))?(?: error| code)?[:= ] ?(?:{'|'.join(map(str, codes))})\b(?![.:]\d)"


GPU = [
    *rows("gpu_oom", "user", Weight.FATAL, ("out of memory", r"NCCL WARN .*out of memory")),
    *rows(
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
    *rows(
        "gpu_hardware",
        "infra",
        Weight.SURVIVABLE,
        "CUDA unknown error",
        ("unknown error", r"(?:CUDA (?:\w+ )?(?:error|failure)|Error 999)\W+(?:999\W+)?unknown error"),
        "system not yet initialized",  # the fabric manager is down
        as_warning=True,
    ),
    *rows(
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
        "No visible GPU devices",  # JAX
        "No devices were found",
        "hipErrorNoDevice",
    ),
    *rows(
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
    *rows(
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

INTERCONNECT = [
    *rows(
        "interconnect",
        "infra",
        Weight.FATAL,
        ("NET/IB", r"Got (?:completion|CQE).*(?:error|status)|async fatal event|The error is fatal"),
        ("NET/OFI", r"completed with error.*(?:unresponsive|unreachable|timeout|timed out)"),
        ("retry count", r"retry count(?:er)? exceeded|InfiniBand retry count between two MPI"),
        "RETRY EXCEEDED ERROR",
        "IBV_WC_RETRY_EXC_ERR",
    ),
    *rows(
        "interconnect",
        "infra",
        Weight.SURVIVABLE,
        ("NET/IB", r"Got async (?:error )?(?:event|error) ?: ?(?:port error|.*catastrophic|.*fatal)"),
        ("ibv_modify_qp failed", r"timed out|unreachable"),
        as_warning=True,
    ),
]
