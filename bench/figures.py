"""A measurement beside its target, and what taking one often needs."""

import re
from dataclasses import dataclass
from pathlib import Path

from .options import BenchError, Options
from .service import Service

MB = 2**20  # as in the settings


@dataclass(frozen=True)
class Figure:
    what: str
    measured: str
    target: str = "none"
    met: bool | None = None

    def cells(self) -> list[str]:
        verdict = {True: "met", False: "missed", None: ""}[self.met]
        return [self.what, self.measured, self.target, verdict]


def scaled(options: Options, full_size: int, least: int = 100) -> int:
    return max(least, round(full_size * options.scale))


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise BenchError(otherwise)


def resident_bytes(service: Service, *, peak: bool = False) -> int:
    status = Path(f"/proc/{service.pid}/status").read_text()
    [kilobytes] = re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+) kB", status)
    return int(kilobytes) * 1024
