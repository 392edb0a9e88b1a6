"""One line each: what it is taken for, bare and behind every kind of prefix."""

import io

import pytest

from slurmgate.verdict.scan import scan

SIGNS = {
    ("gpu_hardware", "infra"): [
        "RuntimeError: CUDA error: uncorrectable ECC error encountered",
        "CUDA error: uncorrectable NVLink error detected during the execution",
        "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.",
        "NVRM: Xid (PCI:0000:3b:00): 119, pid=1, Timeout waiting for RPC from GSP0",
        "NVRM: Xid (PCI:0000:3b:00): 48, pid=1, An uncorrectable double bit error",
        "NVRM: Xid (PCI:0000:3b:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 00",
        "Unable to determine the device handle for GPU 0000:3B:00.0: GPU is lost.",
        "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.",
        "Failed to initialize NVML: Driver/library version mismatch",
        "NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x23:0x65:1426)",
        "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable",
        "RuntimeError: CUDA error: device not ready",
        "RuntimeError: CUDA error: unknown error",
        "UserWarning: CUDA initialization: CUDA unknown error - this may be due to the environment",
        "RuntimeError: No CUDA GPUs are available",
        "RuntimeError: CUDA driver error: unknown error",
        "GPU 0: detected 2 double-bit ECC errors",
        "RuntimeError: No HIP GPUs are available",
        "RuntimeError: Unable to initialize backend 'cuda': FAILED_PRECONDITION: No visible GPU devices.",
        "RuntimeError: Error 802: system not yet initialized",
        "HW Exception by GPU node-4 (Agent handle: 0x55) reason :GPU Hang",
    ],
    ("interconnect", "infra"): [
        "The InfiniBand retry count between two MPI processes has been exceeded.",
        "n1:7:9 [2] net_ib.cc:12 NCCL WARN NET/IB : Got completion from peer 10.0.0.2<4> with error 12",
        "n1:7:9 [2] NCCL WARN NET/IB: Got completion from peer 10.0.0.2<4> with status=12 opcode=0 len=0",
        "ib_mlx5_log.c:171  Transport retry count exceeded on mlx5_0:1/IB (synd 0x15)",
    ],
    ("container", "infra"): [
        "FATAL:   While making image from oci registry: dial tcp 10.0.0.1:443: connect: connection refused",
        "FATAL:   While performing build: conveyor failed to get: dial tcp: lookup a.example: no such host",
        'FATAL:   Get "https://a.example/v2/": read tcp 10.0.0.1:4->10.0.0.2:443: connection reset by peer',
        "curl: (6) Could not resolve host: nvcr.io",
        "slurmstepd: error: pyxis:     curl: (7) Failed to connect to a.example port 443",
        "slurmstepd: error: pyxis:     [ERROR] URL https://nvcr.io/v2/a/manifests/1 returned error code: 503",
        "slurmstepd: error: pyxis:     curl: (22) The requested URL returned error: 429",
        "FATAL:   While making image: toomanyrequests: You have reached your pull rate limit",
        "Can't find a SQUASHFS superblock on /cache/a.sqsh",
        f"slurmstepd: error: pyxis:     [ERROR] No such file or directory: /c/sha256-{'a' * 64}-x86_64.sqsh",
        "FATAL:   could not open image /c/tries/0123456789abcdef.sif: lstat: no such file or directory",
    ],
    ("container", "user"): [
        "FATAL:   While performing build: conveyor failed to get: no image found for architecture arm64",
        "[ERROR] URL https://nvcr.io/v2/a/manifests/1 returned error code: 401 Unauthorized",
        "slurmstepd: error: pyxis:     [ERROR] Invalid image reference: docker://a b",
        "FATAL:   Unable to handle docker://a:1 uri: reading manifest 1: manifest unknown",
        "FATAL:   While making image from oci registry: packer failed to pack",
        "slurmstepd: error: pyxis: couldn't start container",
        "slurmstepd: error: pyxis:     [ERROR] No such file or directory: /images/mine.sqsh",
    ],
    ("download", "infra"): [
        "fatal: unable to access 'https://github.com/a/b/': Could not resolve host: github.com",
        "huggingface_hub.errors.HfHubHTTPError: 429 Client Error: Too Many Requests for url: https://hub/a",
        "requests.exceptions.HTTPError: 503 Server Error: Unavailable for url: https://huggingface.co/a",
        "ERROR: HTTP error 502 while getting https://index.example/a.whl",
        "ReadTimeoutError: HTTPSConnectionPool(host='huggingface.co', port=443): Read timed out.",
    ],
    ("download", "user"): [
        "huggingface_hub.errors.GatedRepoError: 401 Client Error.",
        "requests.exceptions.HTTPError: 404 Client Error: Not Found for url: https://huggingface.co/a-503",
    ],
    ("filesystem", "infra"): [
        "tar: a.bin: Cannot read: I/O error",
        "sqlite3.OperationalError: disk I/O error",
        "OSError: [Errno 116] Stale file handle: '/data/0'",
        "cp: error writing 'a': No space left on device",
        "read failed: Stale file handle on rank: 0",
        "Failed to save config: [Errno 28] No space left on device",
        "OSError: [Errno 116] Stale file handle (attempt 3/3)",
        "OSError: [Errno 122] Disk quota exceeded",
        "OSError: [Errno 5] Input/output error",
    ],
    ("port_in_use", "infra"): [
        '"message": "RuntimeError: Address already in use",',
        "OSError: [Errno 98] Address already in use",
        "torch.distributed.DistNetworkError: failed to listen. port: 29500, code: -98, name: EADDRINUSE",
        "RuntimeError: The server socket has failed to bind to [::]:1 (errno: 98 - Address already in use).",
    ],
    ("node_failure", "infra"): [
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-01-01T00:00:00 DUE TO NODE FAILURE ***",
        "srun: error: Node failure on n2",
        "srun: error: Prolog failure on node n2",
    ],
    ("preemption", "infra"): ["slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 1 DUE TO PREEMPTION ***"],
    ("time_limit", "user"): ["slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 1 DUE TO TIME LIMIT ***"],
    ("gpu_oom", "user"): [
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. If you see this, try less",
        "RuntimeError: HIP out of memory. Tried to allocate 20.00 MiB",
        "jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8",
        "ValueError: No available memory for the cache blocks.",
        "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.",
        "[TensorRT-LLM][ERROR] CUDA runtime error in ::cudaMallocAsync(ptr, n): out of memory",
        "n1:7:9 [2] alloc.h:1 NCCL WARN Cuda failure 2 'out of memory'",
    ],
    ("host_oom", "user"): [
        "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0. Some tasks have been OOM Killed.",
        "slurmstepd: error: Detected 10 oom-kill event(s) in StepId=7.batch.",
        "srun: error: n1: task 0: Out Of Memory",
        "slurmstepd: error: Exceeded job memory limit",
    ],
    ("user_code", "user"): [
        "/usr/bin/python3: No module named vllm",
        "thread 'main' panicked at src/main.rs:2:5:",
        "terminate called after throwing an instance of 'std::runtime_error'",
        "NVRM: Xid (PCI:0000:48:00): 13, pid=79, Graphics Exception",
        "NVRM: Xid (PCI:0000:79:00): 31, pid=48, MMU Fault",
        "RuntimeError: CUDA error: an illegal memory access was encountered",
        "RuntimeError: CUDA error: unspecified launch failure",
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        "Memory access fault by GPU node-2 (Agent handle: 0x55) on address 0x7f",
        "AssertionError: expected 'Stale file handle' in the output",
        "E       assert 1 == 2",
        "KeyError: 'EADDRINUSE'",
        "Error: No such option: --bs",
        "ValueError: invalid literal for int(): 'Stale file handle'",
        "ModuleNotFoundError: No module named 'apex'",
        "job.sh: line 3: trian: command not found",
        "train.py: error: unrecognized arguments: --bs",
        "requests.exceptions.HTTPError: 500 Server Error: Internal Server Error for url: http://localhost/v1",
        "RuntimeError: unable to write to file </torch_1_2_0>: No space left on device (28)",
        "FAILED tests/test_io.py::test_errors[Stale file handle] - KeyError",
    ],
    (None, "user"): [
        "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1) ran for 600000 milliseconds",
        "srun: error: n1: task 0: Exited with exit code 1",
    ],
}
HEALTHY = [
    "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2025-01-01T00:00:00 ***",
    "srun: error: n1: task 0: Exited with exit code 143",
    "srun: error: n1: tasks 0-7: Terminated",
    "curl: (7) Failed to connect to localhost port 8000: Connection refused",
    'Get "http://localhost:8000/v2/health/ready": dial tcp 127.0.0.1:8000: connect: connection refused',
    "disk I/O error rate: 0.0",
    "n1:7:9 [0] NCCL INFO NET/Plugin: Could not find: libnccl-net.so. Using internal plugin.",
    "E cuda_dnn.cc:9261] Unable to register cuDNN factory: one has already been registered",
    "UserWarning: resource_tracker: There appear to be 1 leaked semaphore objects",
    "UserWarning: Can't initialize NVML",
    "Uncorrectable ECC errors: 0",
    "0 uncorrectable ECC errors",
    "uncorrectable ECC error count = 0",
    "health: ecc_uncorrectable=0 xid_errors=0 oom_kill 0",
    "No uncorrectable ECC errors found",
    "Xid errors: 0",
    "prolog failures: 0",
    "retry count exceeded: 0",
    "uncorrectable ECC errors on GPU 3: 0",
    "GPU hang detection enabled",
    "Average input/output error: 0.02",
    "OSError: [Errno 116] Stale file handle (attempt 1/3)",
    "config: {'retry': 'Stale file handle'}",
    "slurmstepd: error: Exceeded step memory limit at some point.",
    "ERROR: Engine core proc EngineCore_0 died unexpectedly, shutting down client.",
    "| Bus-Id        Disp.A | Volatile Uncorr. ECC |",
    "Checking dmesg for GPU has fallen off the bus",
    "+ grep -q 'Stale file handle' run.log",
    "++ echo No space left on device",
    "    raise OSError('No space left on device')",
    "    if 'Address already in use' in str(error):",
    "    logger.error('GPU is lost')",
    "tests/test_io.py::test_retry[Stale file handle] PASSED [ 50%]",
    "test_handles_EADDRINUSE (tests.Net) ... ok",
    "args: Namespace(retry_on=['Input/output error'])",
    '  "markers": ["GPU is lost"],',
    "KNOWN=Disk quota exceeded",
    "Prompt: 'What is Stale file handle?', Generated text: 'An error.'",
    "WARNING: Address already in use",
    "Port 8000: Address already in use, trying port 8001",
    "[W socket.cpp:4] [c10d] The server socket has failed to bind (errno: 98 - Address already in use).",
    "HTTP Error 503 thrown while requesting GET https://huggingface.co/a. Retrying in 1s [Retry 1/5].",
    'INFO:     10.0.0.1:4 - "GET /health HTTP/1.1" 503 Service Unavailable',
    "downloaded 503 files, mean error: 0.429",
    "NVRM: Xid (PCI:0000:3b:00): 145, RLW_RXPIPE Nonfatal XC0 i0 Link 00",
]
PREFIXES = [
    "",
    " 3: [rank3]: ",
    "[1,0]<stdout>:",
    "2025-01-01T00:00:00.123Z \x1b[31m",
    "\x1b[1;36m(EngineCore_0 pid=7)\x1b[0;0m ERROR 01-01 00:00:00 [core.py:5] ",
    "node01: ",
    "2025-01-01 00:00:00,123 - app - ERROR - ",
    " 10%|#    | 1/10 [00:01<00:09]\r",
    " 10%|#    | 1/10 [00:01<00:09,  1.00it/s]",
]


def explain(line):
    return scan(io.BytesIO(f"starting\r\n{line}\r\n".encode()))


@pytest.mark.parametrize(("verdict", "line"), [(key, line) for key in SIGNS for line in SIGNS[key]])
def test_a_sign_is_recognised(verdict, line):
    for prefix in PREFIXES:
        finding = explain(prefix + line)
        assert finding, prefix
        assert (finding.cause, finding.blame, finding.line_number) == (*verdict, 2), prefix
        assert finding.retriable == (finding.blame == "infra")
        assert finding.line.endswith(line)


@pytest.mark.parametrize("line", HEALTHY)
def test_a_healthy_line_is_not(line):
    for prefix in PREFIXES:
        assert explain(prefix + line) is None, prefix
