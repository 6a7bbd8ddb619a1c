"""Parses a date in any of the usual spellings."""

import re

MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
DATE = (
    rf"\d{{4}}[./-]\d\d?[./-]\d\d?|\d\d?[./-]\d\d?[./-](?:\d{{4}}|\d\d)|\d{{8}}|{MONTH}\.? {_DAY},? \d{{4}}"
    rf"|{_DAY}[ -](?:of )?{MONTH}\.?,?[ -]\d{{4}}"
)
Day = tuple[int, int, int]


def days_of(written: str) -> list[Day]:
    """Returns each (year, month, day) that a date can mean. If day and month can be swapped, the likelier is first."""
    if not (found := re.match(DATE, written)):
        return []
    parts = re.findall(r"\d+", found[0])
    if len(digits := parts[0]) == 8:
        cuts = (4, 6) if digits[:2] in ("19", "20") else (2, 4)
        parts = [digits[: cuts[0]], digits[cuts[0] : cuts[1]], digits[cuts[1] :]]
    numbers = list(map(int, parts))
    if named := re.search(MONTH, found[0]):
        days = [(numbers[1], [month[:3] for month in MONTHS].index(named[0][:3].title()) + 1, numbers[0])]
    elif len(parts[0]) == 4:
        days = [(numbers[0], numbers[1], numbers[2])]
    else:
        days = [(numbers[2], numbers[0], numbers[1]), (numbers[2], numbers[1], numbers[0])]
        days = days[::-1] if "." in found[0] else days
    return [day for day in days if 1 <= day[1] <= 12 and 1 <= day[2] <= 31]
