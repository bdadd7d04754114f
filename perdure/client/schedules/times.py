"""When a schedule fires, as a person writes it."""

from zoneinfo import ZoneInfo

from pydantic import TypeAdapter

from perdure.errors import PerdureError
from perdure.hosting.cron import Cron
from perdure.protocol.text import Seconds, preview
from perdure.protocol.values import checking


def checked_times(
    cron: str | None, tz: str | None, every: float | str | None
) -> tuple[str | None, str | None, float | None]:
    if (cron is None) == (every is None):
        raise PerdureError('Say when it fires, with one of --cron "0 6 * * *" and --every 2h.')
    if cron is None:
        if tz:
            raise PerdureError("--tz goes with --cron. An interval has no time zone.")
        with checking("--every: "):
            seconds = TypeAdapter(Seconds).validate_python(every)
        if seconds % 1:
            raise PerdureError("--every takes whole seconds, from 1s on.")
        return None, None, seconds
    with checking("The cron expression is refused: "):
        Cron.parse(cron)
    try:
        return " ".join(cron.split()), ZoneInfo(tz or "UTC").key, None
    except (KeyError, ValueError, OSError):
        raise PerdureError(f'There is no time zone "{preview(tz or "", 60)}". Name one like Europe/Berlin.') from None
