"""What the errors of fsspec's file systems mean: which are worth another try, and what to tell the user.

s3fs turns S3's answers into plain OSErrors, so that a missing bucket looks like a missing file and a 500 like a bad
disk. The answer itself is the error's cause.
"""

import errno
from typing import NamedTuple

from tokenmill.errors import TokenmillError

_PASSING = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH}
_SILENT = {"TimeoutError", "ReadTimeoutError", "ConnectTimeoutError", "FSTimeoutError"}
_BROKEN = {"ConnectionError", "HTTPClientError", "ClientConnectionError", "ClientPayloadError", "IncompleteRead",
           "IncompleteReadError", "ResponseParserError"}  # fmt: skip
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
# A copy can fail after its status of 200 has been sent; the last three mean that the bytes were damaged on the way.
_PASSING_CODES = {"InternalError", "SlowDown", "RequestTimeout", "OperationAborted", "BadDigest", "IncompleteBody",
                  "XAmzContentSHA256Mismatch"}  # fmt: skip
_LOCAL = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENOMEM}  # a download's `write` names no file
_CREDENTIALS = "Check the credentials and their rights"


class _Answer(NamedTuple):
    status: int
    code: str
    message: str
    operation: str

    def __str__(self) -> str:
        return f"{self.status}{'' if self.code.isdecimal() else f' {self.code}'}: {self.message}".rstrip(".: ")

    @property
    def lacks_bucket(self) -> bool:
        """An answer to HEAD has no code. s3fs follows it with a listing, which has."""
        return self.status == 404 and self.code in ("NoSuchBucket", "404") and self.operation != "HeadObject"


def _answer(error: BaseException) -> _Answer | None:
    for each in (error, error.__cause__, error.__context__):
        match getattr(each, "response", None):
            case {"ResponseMetadata": {"HTTPStatusCode": int(status)}, "Error": dict(said)}:
                code, message = str(said.get("Code") or status), " ".join(str(said.get("Message") or "").split())
                return _Answer(status, code, message, getattr(each, "operation_name", ""))
    return None


def kinds_of(error: BaseException) -> set[str]:
    """By name, since the libraries are optional."""
    return {kind.__name__ for kind in type(error).__mro__}


def is_passing(error: BaseException) -> bool:
    """Tell whether an error is an I/O fault that may be gone on the next try. Bad input and a full disk are not."""
    if isinstance(error, TokenmillError):
        return False
    if answer := _answer(error):
        return answer.status in _PASSING_STATUSES or answer.code in _PASSING_CODES
    return bool(kinds_of(error) & (_SILENT | _BROKEN)) or (isinstance(error, OSError) and error.errno in _PASSING)


def cause_and_remedy(error: Exception) -> str | None:
    """Return None if the remote side is not at fault: a file is not there, or this machine has failed."""
    answer, kinds = _answer(error), kinds_of(error)
    said = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    if isinstance(error, TokenmillError | MemoryError):
        return None
    if answer and answer.lacks_bucket:
        return "there is no such bucket. Create the bucket, or correct the URL or AWS_ENDPOINT_URL"
    if isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError):
        return None
    if isinstance(error, OSError) and not answer and (error.filename or error.errno in _LOCAL):
        return None
    if isinstance(error, PermissionError) or (answer and answer.status in (401, 403)):
        return f"access was refused ({answer or said}). {_CREDENTIALS}"
    if kinds & {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound"}:
        return f"no credentials were found ({said}). Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
    if not is_passing(error):
        return f"the request failed ({answer or said}). Check the URL, the region and the credentials"
    if answer:
        return f"the server keeps failing ({answer}). Wait until it has recovered"
    problem = "does not answer" if kinds & _SILENT else "cannot be reached"
    return f"the server {problem} ({said}). Check the server, its address and the network"
