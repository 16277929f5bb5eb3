"""Builds a schedule from keywords."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from rewake import pb
from rewake._flow import refuse_unknown
from rewake._session import SessionOptions


class ScheduleOptions(SessionOptions, total=False):
    """When a schedule fires, what it sends, and the options of the session that each firing makes."""

    cron: str
    """Five fields, or six with seconds first."""
    time_zone: str
    """The IANA zone of `cron`, by default UTC."""
    time: datetime
    """Fires once, in place of `cron`."""
    session_id: str
    """Prompts this session, and makes none."""
    allow_overlap: bool
    files: Sequence[pb.File]
    """References only."""
    skills: Sequence[str]
    output_schema: Mapping[str, Any]


def put_request(name: str, text: str, options: ScheduleOptions) -> pb.PutScheduleRequest:
    refuse_unknown(options, ScheduleOptions)
    # Protobuf would silently keep the last member of a oneof.
    if ("cron" in options) == ("time" in options):
        raise ValueError("a schedule takes either cron or time")
    template: dict[str, Any] = {k: v for k, v in options.items() if k in SessionOptions.__annotations__}
    if template and "session_id" in options:
        raise ValueError(f"session_id does not go with options for new sessions: {', '.join(template)}")
    if isinstance(options.get("skills"), str):
        raise TypeError("skills is a list of names")
    schedule = pb.Schedule(
        name=name,
        time_zone=options.get("time_zone", ""),
        prompt=pb.Prompt(text=text, files=options.get("files"), skills=options.get("skills")),
        new_session=pb.SessionTemplate(**template) if template else None,
        allow_overlap=options.get("allow_overlap", False),
    )
    if "session_id" in options:
        schedule.session_id = options["session_id"]
    if "cron" in options:
        schedule.cron = options["cron"]
    else:
        if not isinstance(time := options["time"], datetime) or time.utcoffset() is None:
            raise ValueError(f"time is a datetime with a time zone, not {time!r}")
        schedule.time.FromDatetime(time)
    if "output_schema" in options:
        schedule.prompt.output_schema = json.dumps(dict(options["output_schema"]))
    return pb.PutScheduleRequest(schedule=schedule)
