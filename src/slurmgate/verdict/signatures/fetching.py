"""Container images, models and packages that could not be had."""

from slurmgate.verdict.signatures.row import Weight, rows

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
_CURL_GOT_NOWHERE = r"curl: \((?:6|7|18|28|35|52|56|92)\)"
# An inference server has /v2/ paths too, so a registry must be named, or be asked for what only it has.
_ASKING_A_REGISTRY = rf'{_REGISTRY}|conveyor failed|Get "https?://[^/"]+/v2/"'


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


CONTAINER = [
    *rows(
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
        ("pyxis", rf"pyxis.*(?:{_NETWORK})"),
        ("curl: (", rf"^(?=.*?(?:{_REGISTRY})).*?{_CURL_GOT_NOWHERE}"),  # enroot
        ("dial tcp", _ASKING_A_REGISTRY),  # Apptainer and Docker: refused, no route, no such host
        ("read tcp", _ASKING_A_REGISTRY),
        "TLS handshake timeout",
        # A node does not see yet what another has put into the image cache.
        ("no such file", r"(?:/sha256-[0-9a-f]{64}|/(?:tries|unpinned)/[0-9a-f]{16})[\w-]*\.s(?:qsh|if)\b"),
        "the image cache lists",
    ),
    *rows(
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

DOWNLOAD = [
    *rows(
        "download",
        "infra",
        Weight.SURVIVABLE,
        *_status(_BUSY, _HUB),
        ("HTTPError", rf"urllib\.error\.HTTPError: HTTP Error (?:429|50[234])|HubHTTPError: .?(?:{_BUSY})"),
        ("ConnectionPool(host=", rf"host='[^']*(?:{_HUB}).*(?:{_NETWORK})"),
        ("failure in name resolution", _HUB),
        ("Could not resolve host", r"resolve host: \S*(?:huggingface|hf\.co\b|pypi|pythonhosted|github)"),
        ("CondaHTTPError", rf"HTTP (?:000|{_BUSY})"),
        "CAS service error",  # Hugging Face's Xet storage
    ),
    *rows(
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
