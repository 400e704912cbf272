"""All that stands between a file's records and the rows that a detector scores."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from ocad.features.packets import PacketFeatures, header_records
from ocad.features.windows import Windows
from ocad.tables import Chunk


@dataclass(frozen=True)
class Stage:
    packets: PacketFeatures = field(default_factory=PacketFeatures)
    windows: Windows | None = None

    def __call__(self, chunks: Iterable[Chunk], wait: int | None = None) -> Iterator[Chunk]:
        """Pauses pass through. `wait` is how many microseconds a window of live input stays open for late records."""
        if self.windows:
            return self.windows(header_records(chunks), wait)
        return self.packets(chunks)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        windows = stored.get("windows")
        return cls(PacketFeatures(**stored["packets"]), windows and Windows.from_json(windows))
