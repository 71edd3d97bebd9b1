"""Tells a column of ids or of times from its name, and one of e-mail addresses from its cells."""

import re

import pyarrow.compute as pc

from pbb_cli.data.table.cells import Cells, as_text

_OWNERS = "patient|subject|participant|person|member|student|customer|client|user|account|household|device"
_ID = re.compile(
    rf"(?i:(^|[\s_.-])(id|uuid|guid)$|^id[\s_.-]|^(index|mrn|unnamed: \d+)$"
    rf"|^({_OWNERS})[\s_.-]*(id|no|nr|nbr|num|number|#|code|key)?\.?$)|[a-z](Id|ID)$"
)
# Alone, most of these words may name a category too, as "device" does.
_MORE_OWNERS = "case|employee|speaker|writer|author|family|respondent|applicant|borrower|player|driver|animal"
_PERSON = re.compile(
    rf"(?i)(({_OWNERS}|{_MORE_OWNERS})[\s_.-]*(id|no|nr|nbr|number|#|name)"
    r"|patient|participant|subject|person|speaker"
    r"|mrn|ssn|e[_-]?mail([\s_.-]*address)?|phone[\s_.-]*(no|nr|number))\.?"
)
_TIME = re.compile(r"(?i)time|date|stamp|epoch|(^|[\s_.-])(ts|at)$")
_BIRTH = re.compile(r"(?i)birth|(^|[\s_.-])(dob|born)($|[\s_.-])")
_CELLS_TO_LOOK_AT = 200


def is_named_like_an_id(name: str) -> bool:
    return bool(_ID.search(name))


def is_named_like_a_person(name: str) -> bool:
    return bool(_PERSON.fullmatch(name))


def is_named_like_a_time(name: str) -> bool:
    return bool(_TIME.search(name))


def is_named_like_a_birth(name: str) -> bool:
    return bool(_BIRTH.search(name))


def holds_addresses(cells: Cells) -> bool:
    """Return whether most of the first cells that are not empty are e-mail addresses."""
    texts = pc.utf8_trim_whitespace(as_text(cells[:_CELLS_TO_LOOK_AT])).drop_null()
    addresses = pc.sum(pc.match_substring_regex(texts, r"^[^@\s]+@[^@\s]+\.\w+$"), min_count=0).as_py()
    return bool(addresses > pc.sum(pc.not_equal(texts, ""), min_count=0).as_py() / 2)
