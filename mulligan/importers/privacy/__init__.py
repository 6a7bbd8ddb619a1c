"""Finds credentials and personal values in logs, and replaces them with pseudonyms.

Redaction covers messages, reasoning, arguments, results, schemas, file names, and whatever an error message or
`skipped.jsonl` quotes from a record. It also finds a value that is escaped for a URL, JSON or HTML.

A value is found in one of three ways:

- By its format (`patterns`): the keys that detect-secrets knows and those of the model providers, bearer and basic
  credentials, private keys, passwords in URLs, e-mail addresses, card numbers, IBANs, US social security numbers, and
  phone numbers that have a `+` or are written in groups.
- By a label (`labels`), which is known by how it ends, whatever its case or separators: `billingPhone`, `DB_PASSWORD`.
  The label may be a field or the field beside the value (`fields`), a table's header or a markup element (`tables`), or
  the words or the question before the value (`pairs`). Under a role such as `customer` or `ship_to`, a name is
  replaced, and an id or a team is not.
- By the name model (`prose`, `streets`), for people and street addresses in running text.

A value that one log gives away is replaced in all of them (`known`), also as another spelling of a date or a phone
number, and inside an id such as `mia_li_3668`. So that one customer does not spoil other logs, an everyday word, a
product, a choice such as a city, and an amount or id that equals another log's postcode are left alone.

A value has one pseudonym in the whole import, of the same type and format. A value of the user's own fields or patterns
gets a numbered name, such as `plan_3`. Two spellings of a value stay different, so that an agent's repair of a format
is still a repair.
"""
