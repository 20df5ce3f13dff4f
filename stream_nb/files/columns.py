"""Finds the columns, or JSON fields, that hold the text, label, id, author, vector and features."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from stream_nb.files.options import FileOptions

# A role's first name is preferred. If it is absent and a file has two of the other names, the user must choose.
USUAL_NAMES = {
    "text": (
        *("text", "message", "comment", "content", "body", "tweet", "sentence", "review", "document", "post"),
        *("sms", "utterance", "comment_text", "message_text", "review_text", "tweet_text"),
    ),
    "label": ("label", "class", "category", "target", "verdict", "intent", "sentiment", "labels"),
    "id": ("id",),
    "author": ("author",),
    "vector": ("vector",),
}
ALL_OTHERS = "rest"


class ColumnError(Exception):
    def __init__(self, problem: str, names: Sequence[str]) -> None:
        listed = ", ".join(f"{number} {name[:30]!r}" for number, name in enumerate(names[:40], 1))
        super().__init__(f"{problem}. The columns are: {listed}{', ...' if len(names) > 40 else ''}")


class Columns(NamedTuple):
    """Column indexes by role. Several text columns are joined; several label columns are independent policies."""

    text: list[int]
    label: list[int]
    id: list[int]
    author: list[int]
    features: list[int]
    categories: list[int]  # the feature columns that are categorical even if they hold digits
    vector: list[int]

    @property
    def used(self) -> list[int]:
        return [*self.text, *self.label, *self.id, *self.author, *self.features, *self.vector]


def plain_name(name: str) -> str:
    """Return the name in lower case, with underscores between its words.

    >>> plain_name(" Comment Text ")
    'comment_text'
    """
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def find_columns(names: Sequence[str], options: FileOptions, *, labeled: bool) -> Columns:
    """Return the columns that the options name. A role that they leave open takes a column with a usual name."""
    given = {
        "text": options.text_column,
        "label": options.label_column,
        "id": options.id_column,
        "author": options.author_column,
        "vector": options.vector_column,
    }
    roles = {role: select(names, choice, f"--{role}-column") for role, choice in given.items() if choice is not None}
    all_others = options.feature_columns == ALL_OTHERS and ALL_OTHERS not in names
    features = [] if all_others else select(names, options.feature_columns or "", "--feature-columns")
    categories = select(names, options.category_columns or "", "--category-columns")
    features += [column for column in categories if column not in features]
    taken = {*features, *(column for columns in roles.values() for column in columns)}
    for role in given.keys() - roles.keys():
        roles[role] = _usual(names, role, taken, needed=labeled or role != "label")
    if all_others:
        taken.update(*roles.values())
        features += [column for column, name in enumerate(names) if name.strip() and column not in taken]
    for role in ("id", "author", "vector"):
        if len(roles[role]) > 1:
            raise ColumnError(f"--{role}-column takes one column", names)
    if leaked := {*roles["label"]} & {*roles["text"], *features}:
        raise ColumnError(f"column {min(leaked) + 1} is both the label and part of the document; choose one", names)
    for group in (features, roles["label"]):
        if len({names[column].strip() for column in group}) < len(group):
            raise ColumnError("two of the chosen columns have one name; rename one", names)
    labels = roles["label"] if labeled else []
    return Columns(roles["text"], labels, roles["id"], roles["author"], features, categories, roles["vector"])


def select(names: Sequence[str], choice: str, option: str) -> list[int]:
    """Return the indexes that `choice` lists, by name, by number from 1 or by range.

    >>> select(["id", "Age", "a", "b", "c"], "age,3-5", "--feature-columns")
    [1, 2, 3, 4]
    """
    if not choice.strip():
        return []
    columns: list[int] = []
    for part in [choice] if _named(names, choice) else filter(str.strip, choice.split(",")):
        if found := _named(names, part):
            if len(found) > 1:
                raise ColumnError(f"several columns are called {part!r}; give {option} a number", names)
            columns += found
        elif span := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part.strip()):
            first, last = int(span[1]), int(span[2] or span[1])
            if not 1 <= first <= last <= len(names):
                raise ColumnError(f"{option} {part} is out of range; columns count from 1", names)
            columns += range(first - 1, last)
        else:
            raise ColumnError(f"no column is called {part!r}; give {option} a name or a number", names)
    return list(dict.fromkeys(columns))


def dotted_paths(names: Sequence[str], options: FileOptions) -> tuple[str, ...]:
    """Return the paths into nested fields that the options give: the choices with a dot that name no column."""
    roles = options.text_column, options.label_column, options.id_column, options.author_column, options.vector_column
    choices = filter(None, (*roles, options.feature_columns, options.category_columns))
    parts = (part.strip() for choice in choices if not _named(names, choice) for part in choice.split(","))
    return tuple(dict.fromkeys(part for part in parts if "." in part and not _named(names, part)))


def _named(names: Sequence[str], requested: str) -> list[int]:
    exact = [column for column, name in enumerate(names) if name == requested]
    return exact or [column for column, name in enumerate(names) if plain_name(name) == plain_name(requested)]


def _usual(names: Sequence[str], role: str, taken: set[int], needed: bool) -> list[int]:
    usual = USUAL_NAMES[role]
    found = [column for column, name in enumerate(names) if plain_name(name) in usual and column not in taken]
    found = [column for column in found if plain_name(names[column]) == usual[0]] or found
    if len(found) > 1 and needed:
        raise ColumnError(f"several columns could be the {role}; choose with --{role}-column", names)
    return found
