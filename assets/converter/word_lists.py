"""The numbers of a Word document's lists and clauses. The file stores only the rules by which Word counts them."""

import re

from docx.oxml.ns import qn
from lxml.etree import _Element as Element

ROMAN_TENS = ("", "x", "xx", "xxx", "xl", "l", "lx", "lxx", "lxxx", "xc")
ROMAN_ONES = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")


def setting(element: Element | None, path: str) -> str | None:
    """The `w:val` of the element at a path such as "pPr/pStyle"."""
    if element is None:
        return None
    found = element.find("/".join(qn(f"w:{name}") for name in path.split("/")))
    return None if found is None else found.get(qn("w:val"))


def children_by(parent: Element | None, name: str, attribute: str) -> dict[str, Element]:
    if parent is None:
        return {}
    return {child.get(qn(f"w:{attribute}")): child for child in parent.findall(qn(f"w:{name}"))}


class ListLabels:
    def __init__(self, numbering: Element | None) -> None:
        self.lists = children_by(numbering, "num", "numId")
        self.definitions = children_by(numbering, "abstractNum", "abstractNumId")
        # The last number at each level, by definition: lists that share a definition count on from each other.
        self.counters: dict[str, dict[int, int]] = {}
        self.started: set[tuple[str, int]] = set()

    def next_label(self, paragraph: Element, style: Element | None) -> str:
        """Counts the paragraph, and returns what goes before its text. That is empty if it is in no list."""
        list_id = setting(paragraph, "pPr/numPr/numId") or setting(style, "pPr/numPr/numId") or ""
        depth = int(setting(paragraph, "pPr/numPr/ilvl") or setting(style, "pPr/numPr/ilvl") or 0)
        definition = setting(self.lists.get(list_id), "abstractNumId")
        if definition is None:
            return ""
        levels = children_by(self.definitions.get(definition), "lvl", "ilvl")

        def first_number(level: int) -> int:
            return int(setting(levels.get(str(level)), "start") or 1)

        counters = {level: last for level, last in self.counters.get(definition, {}).items() if level <= depth}
        counters[depth] = counters[depth] + 1 if depth in counters else first_number(depth)
        override = children_by(self.lists[list_id], "lvlOverride", "ilvl").get(str(depth))
        restart = setting(override, "startOverride")
        if restart and (list_id, depth) not in self.started:
            counters[depth] = int(restart)
        self.started.add((list_id, depth))
        self.counters[definition] = counters

        def fill_in(placeholder: re.Match[str]) -> str:
            level = int(placeholder[1]) - 1
            return spell(counters.get(level, first_number(level)), setting(levels.get(str(level)), "numFmt") or "")

        pattern = setting(levels.get(str(depth)), "lvlText")
        is_bullet = pattern is None or setting(levels.get(str(depth)), "numFmt") == "bullet"
        label = "-" if is_bullet else re.sub(r"%(\d)", fill_in, pattern)
        return f"{'  ' * depth}{label} "


def spell(number: int, number_format: str) -> str:
    if number_format.endswith("Letter") and number > 0:
        text = chr(ord("a") + (number - 1) % 26) * ((number - 1) // 26 + 1)
    elif number_format.endswith("Roman") and 0 < number < 100:
        text = ROMAN_TENS[number // 10] + ROMAN_ONES[number % 10]
    else:
        text = str(number)
    return text.upper() if number_format.startswith("upper") else text
