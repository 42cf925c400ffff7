"""The reports of `verify` and `repair`, as lines and as JSON."""

from __future__ import annotations

from typing import Any

from recordkit.dataset.display import counted
from recordkit.dataset.recovery import Report
from recordkit.formats.base import Damage


def damage_line(damage: Damage) -> str:
    path, offset, size, cause, first, records = damage
    if records is None:
        loss = "Records may be lost" + ("" if first is None else f" from record {first} on")
    elif not records:
        loss = "No record is lost"
    elif first is None:
        loss = f"Lost: {counted(records, 'record')}"
    else:
        loss = f"Lost: record {first}" if records == 1 else f"Lost: records {first}-{first + records - 1}"
    return f"{path}, byte {offset} ({counted(size, 'byte')}): {cause}. {loss}."


def loss_text(lost_records: int | None) -> str:
    return "an unknown number lost" if lost_records is None else f"{lost_records:,} lost"


def report_json(report: Report) -> dict[str, Any]:
    return {
        "ok": report.ok,
        "files": report.files,
        "records": report.records,
        "lost_records": report.lost_records,
        "damage": [damage._asdict() for damage in report.damage],
    }
