"""Setting a key in the script's own config file. The run is isolated, so only its private copy changes."""

from __future__ import annotations

import json
import re
from typing import Any


def set_in_json(text: str, key: str, value: object) -> str:
    root = table = json.loads(text)
    *parents, name = key.split(".")
    for parent in parents:
        table = table[parent]
    if name in table and table[name] == value:
        return text
    table[name] = value
    return json.dumps(root, indent=2)


def set_in_yaml(text: str, key: str, value: object) -> str:
    """Only the value's own letters change, so tags, anchors and comments stay."""
    import yaml  # type: ignore[import-untyped,unused-ignore]

    node: Any = yaml.compose(text)
    for name in key.split("."):
        node = next((item for label, item in node.value if label.value == name), None)
    if node is None:
        return f"{text.rstrip()}\n{key}: {json.dumps(value)}\n"
    before = text[: node.start_mark.index].rstrip(" ")
    return f"{before} {json.dumps(value)}{text[node.end_mark.index :]}"


def set_in_toml(text: str, key: str, value: object) -> str:
    table, _, name = key.rpartition(".")
    header = re.search(rf"^\s*\[{re.escape(table)}\].*\n", text, re.MULTILINE) if table else None
    start = header.end() if header else 0
    following = re.compile(r"^\s*\[", re.MULTILINE).search(text, start)
    end = following.start() if following else len(text)
    others = re.sub(rf"^\s*{re.escape(name)}\s*=.*\n?", "", text[start:end], flags=re.MULTILINE)
    return f"{text[:start]}{name} = {json.dumps(value)}\n{others}{text[end:]}"


EDITORS = {"json": set_in_json, "yaml": set_in_yaml, "yml": set_in_yaml, "toml": set_in_toml}


def edit_configs(edits: str) -> None:
    """The first Python process of a run changes each file."""
    for edit in json.loads(edits):
        with open(edit["file"], encoding="utf-8-sig") as file:
            text = file.read()
        edited = EDITORS[edit["file"].rpartition(".")[2]](text, edit["key"], edit["value"])
        if edited != text:
            with open(edit["file"], "w", encoding="utf-8") as file:
                file.write(edited)
