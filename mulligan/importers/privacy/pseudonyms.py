"""Makes pseudonyms that keep a value's format. Each is made from a counter, so it cannot be traced to the value."""

import re
from collections.abc import Callable
from itertools import chain, repeat

from mulligan.importers.privacy.dates import MONTH, MONTHS, days_of

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstv" for vowel in "aeiou"]
_PHONE_DIGITS = 9
"""The number of final digits that identify a phone number. Earlier digits, mostly the country code, are kept."""


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _with_digits(text: str, digits: str) -> str:
    """Returns the text with its last digits replaced by `digits`."""
    given = chain(_digits(text)[: max(0, len(_digits(text)) - len(digits))], digits[-len(_digits(text)) :])
    return re.sub(r"\d", lambda _: next(given), text)


def _cased(fake: str, real: str) -> str:
    return fake.upper() if real.isupper() and len(real) > 1 else fake if real.islower() else fake.capitalize()


def _word(number: int) -> str:
    """Returns a made-up word for a number. It starts with a z, so that it is unlikely to occur in the log."""
    digits = [number % len(_SYLLABLES)]
    while (number := number // len(_SYLLABLES)) or len(digits) < 2:
        digits.append(number % len(_SYLLABLES))
    return "z" + "".join(_SYLLABLES[digit] for digit in digits)[1:] + _SYLLABLES[digits[0]][0]


def _email(real: str, number: int) -> str:
    return _cased(f"person{number}@example.com", real)


def _phone(real: str, number: int) -> str:
    count = min(_PHONE_DIGITS, len(_digits(real)))
    return _with_digits(real, str(int("5" * max(1, count - 4) + "0000") + number).zfill(count))


def _card(real: str, number: int) -> str:
    """Returns a fake card number of the same network, which passes the Luhn check if the real one does."""
    from stdnum import luhn

    digits = _digits(real)
    body = digits[:2] + str(number).zfill(len(digits) - 3)
    return _with_digits(real, body + str((int(luhn.calc_check_digit(body)) + (not luhn.is_valid(digits))) % 10))


def _iban(real: str, number: int) -> str:
    from stdnum import iban

    account = _with_digits(re.sub(r"[^\W\d]", "X", real[4:]), str(number).zfill(len(_digits(real[4:]))))
    fake = real[:2] + iban.calc_check_digits(f"{real[:2]}00{account}") + account
    return fake.lower() if real.islower() else fake


def _id_number(real: str, number: int) -> str:
    """Returns a fake id of the same format. Its digits start with 9, as no social security number does."""
    if not (count := len(_digits(real))):
        return _cased(_word(number), real)
    fake = _with_digits(real, "9" + str(number).zfill(count - 1)[-max(1, count - 1) :])
    return re.sub(r"[^\W\d]", lambda letter: "X" if letter[0].isupper() else "x", fake)


def _birth_date(real: str, number: int) -> str:
    """Returns a fake date in the same format. Its day and month are both below 13, so it is valid in either order."""
    year, day, month = str(1950 + number // 144 % 50), 1 + number % 12, 1 + number // 12 % 12
    if re.fullmatch(r"\d{8}", real):
        return f"{year}{month:02}{day:02}" if real[:2] in ("19", "20") else f"{month:02}{day:02}{year}"
    if not _digits(real):
        return _cased(_word(number), real)
    name = MONTHS[month - 1].lower()
    named = re.sub(MONTH, lambda found: _cased(name[: 3 if len(found[0]) == 3 else None], found[0]), real)
    day_first = re.match(r"\d\d?\D", real) and any(one[2] == int(re.split(r"\D", real)[0]) for one in days_of(real)[:1])
    others = chain([day] if re.search(MONTH, real) else [day, month] if day_first else [month, day], repeat(0))
    return re.sub(
        r"(\d+)(st|nd|rd|th)?", lambda part: year if len(part[1]) == 4 else str(next(others)).zfill(len(part[1])), named
    )


def _address(real: str, number: int) -> str:
    fake = f"{number} {_word(number).capitalize()} Street"
    if real.isdecimal():  # a house number
        return _id_number(real, number)
    if "+" in real and " " not in real:  # as in a query string
        return fake.replace(" ", "+")
    return fake.upper() if real.isupper() else fake.lower() if real.islower() else fake


def _secret(real: str, number: int) -> str:
    return _id_number(real, number) if real.isdecimal() else f"secret_{number}"


_MAKERS: dict[str, Callable[[str, int], str]] = {
    "email": _email,
    "phone": _phone,
    "card": _card,
    "iban": _iban,
    **dict.fromkeys(("ssn", "id_number", "postcode"), _id_number),
    "birth_date": _birth_date,
    "name": lambda real, number: _cased(_word(number), real),
    "address": _address,
    "secret": _secret,
}


def identity(kind: str, value: str) -> str:
    """Returns a normalised form of a value, which all its spellings share."""
    if kind in ("phone", "card", "ssn"):
        return _digits(value)[-_PHONE_DIGITS if kind == "phone" else 0 :]
    if kind == "birth_date" and (days := days_of(value)):
        return str(days[0])
    return value if kind == "secret" else re.sub(r"[ -]", "", value).casefold() if kind == "iban" else value.casefold()


def pseudonym(kind: str, real: str, number: int) -> str:
    """Returns the pseudonym with this number for a value of this kind, in the format of the `real` value."""
    if kind in _MAKERS:
        return _MAKERS[kind](real, number)
    return _id_number(real, number) if real.isdecimal() else f"{kind}_{number}"
