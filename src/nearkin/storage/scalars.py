"""The single values, beyond JSON's own, that labels, categories and column names can be.

Each is taken apart into simpler values, and put together again by its own constructor.
"""

import datetime
import decimal
import fractions
import importlib
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any, NamedTuple


class Scalar(NamedTuple):
    type_name: str  # The top package and the class, so that pandas need not be imported to look.
    split: Callable[[Any], tuple[Any, ...]]
    join: Callable[..., Any]


def _pandas() -> Any:
    return importlib.import_module("pandas")


def _clock(value: Any) -> tuple[Any, ...]:
    return value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold


def _from_clock(kind: Any) -> Callable[..., Any]:
    return lambda text, zone, fold: kind.fromisoformat(text).replace(tzinfo=zone, fold=fold)


def _timestamp(instant: Any, zone: Any) -> Any:
    stamp = _pandas().Timestamp(instant)
    if zone is None:
        return stamp
    # Given a name, pandas would open any file as a time zone.
    if not isinstance(zone, datetime.tzinfo):
        raise ValueError(f"{zone!r} is not a time zone")
    return stamp.tz_localize("UTC").tz_convert(zone)


SCALARS = {
    "float": Scalar("builtins.float", lambda value: (repr(value),), float),
    "complex": Scalar("builtins.complex", lambda value: (value.real, value.imag), complex),
    "bytes": Scalar("builtins.bytes", lambda value: (value.hex(),), bytes.fromhex),
    "range": Scalar("builtins.range", lambda value: (value.start, value.stop, value.step), range),
    "decimal": Scalar("decimal.Decimal", lambda value: (str(value),), decimal.Decimal),
    "fraction": Scalar(
        "fractions.Fraction",
        fractions.Fraction.as_integer_ratio,
        lambda top, bottom: fractions.Fraction(top, bottom or 0),
    ),
    "uuid": Scalar("uuid.UUID", lambda value: (str(value),), uuid.UUID),
    "date": Scalar("datetime.date", lambda value: (str(value),), datetime.date.fromisoformat),
    "time": Scalar("datetime.time", _clock, _from_clock(datetime.time)),
    "datetime": Scalar("datetime.datetime", _clock, _from_clock(datetime.datetime)),
    "timedelta": Scalar(
        "datetime.timedelta",
        lambda value: (value.days, value.seconds, value.microseconds),
        datetime.timedelta,
    ),
    "offset": Scalar("datetime.timezone", lambda zone: (zone.utcoffset(None),), datetime.timezone),
    "zone": Scalar("zoneinfo.ZoneInfo", lambda zone: (zone.key,), zoneinfo.ZoneInfo),
    "pandas.NA": Scalar("pandas.NAType", lambda _: (), lambda: _pandas().NA),
    "pandas.NaT": Scalar("pandas.NaTType", lambda _: (), lambda: _pandas().NaT),
    "pandas.Timestamp": Scalar(
        "pandas.Timestamp", lambda value: (value.to_datetime64(), value.tzinfo), _timestamp
    ),
    "pandas.Timedelta": Scalar(
        "pandas.Timedelta",
        lambda value: (value.to_timedelta64(),),
        lambda length: _pandas().Timedelta(length),
    ),
    "pandas.Interval": Scalar(
        "pandas.Interval",
        lambda value: (value.left, value.right, value.closed),
        lambda left, right, closed: _pandas().Interval(left, right, closed),
    ),
    "pandas.Period": Scalar(
        "pandas.Period",
        lambda value: (value.ordinal, value.freqstr),
        lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
    ),
}
_TAGS = {scalar.type_name: tag for tag, scalar in SCALARS.items()}


def scalar_tag(kind: type) -> str | None:
    return _TAGS.get(f"{kind.__module__.partition('.')[0]}.{kind.__name__}")
