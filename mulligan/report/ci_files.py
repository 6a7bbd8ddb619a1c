"""This module writes a gate's verdict in the forms that a CI system shows: a Markdown summary, and JUnit XML."""

import re
from dataclasses import replace
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mulligan.core.records import Json
from mulligan.eval.gate import BLOCKING, MET
from mulligan.report.gate_text import gate_table, lines_below, next_commands, next_steps, verdict
from mulligan.report.sheets import as_markdown, escaped
from mulligan.report.tables import text_of

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def as_summary(compared: Json) -> str:
    """The summary has the verdict, the table of the checks, the reasons, and what to do next."""
    headline, reasons = verdict(compared)
    table = gate_table(compared)
    parts = [as_markdown(replace(table, title=headline, note="")), escaped(reasons)]
    parts.append("\n".join(f"- {escaped(step)}" for step in next_steps(compared)))
    # A command is a block of code only as far as each of its lines is indented.
    parts.append("\n".join("\n    ".join(line.splitlines()) for line in next_commands(compared)).strip("\n"))
    return "\n\n".join(filter(None, [*parts, f"<sub>{escaped(table.note)}</sub>"])) + "\n"


def as_junit(compared: Json) -> str:
    """Each check is a test case. It fails if it blocks the gate, and is skipped if it is off or has no basis."""
    table, checks = gate_table(compared), compared["gate"]["checks"]
    said = "\n".join([". ".join(verdict(compared)), *lines_below(compared)])
    group = f"mulligan.gate.{compared.get('suite', 'trials')}"
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=f"{compared['candidate']} against {compared['baseline']}")
    for check, row in zip(checks, table.rows, strict=True):
        label, before, after, change, allowed, state = (text_of(cell, table.digits) for cell in row)
        figures = f"{label}: from {before} to {after}, a change of {change}. Allowed: {allowed}."
        case = SubElement(suite, "testcase", classname=group, name=check["check"])
        if state in BLOCKING:
            SubElement(case, "failure", type=state, message=f"{state.capitalize()}. {figures}").text = said
        elif state != MET:
            SubElement(case, "skipped", message=f"{state.capitalize()}. {figures}")
        else:
            SubElement(case, "system-out").text = figures
    SubElement(suite, "system-out").text = f"{said}\n\n{table.note}"
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in counts.items()}
    indent(root)
    text = _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'
