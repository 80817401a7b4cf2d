"""A service's options in a YAML file."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dibs import yamlfile
from dibs_shared.errors import BadInput
from dibs_shared.options import Options

_MAX_BYTES = 1 << 20


def read(path: str, options: Options) -> dict[str, Any]:
    documents = yamlfile.read(path, _MAX_BYTES)
    if len(documents) > 1 or not all(isinstance(one, yamlfile.Table) for one in documents):
        raise BadInput(f"{path} must be one list of settings, each on a line such as `{next(iter(options))}: ...`.")
    return dict(documents[0].convert(options.read)) if documents else {}


def with_values(text: str, values: Mapping[str, Any]) -> str:
    """The file's text with these set, each in place of its line or of its commented example. The rest is kept."""
    for name, value in values.items():
        is_plain = isinstance(value, str) and re.fullmatch(r"[\w/][\w./:,-]*(?<!:)", value)
        line = f"{name}: {value if is_plain else 'none' if value is None else json.dumps(value)}"
        key = name.replace("_", "[_-]")
        live, example = rf"^{key}\s*:.*(?:(?:\n(?:#.*)?)*\n[ \t-].*)*", rf"^# ?{key}:.*"
        found = re.search(live, text, re.M | re.I) or re.search(example, text, re.M)
        text = text[: found.start()] + line + text[found.end() :] if found else f"{text.rstrip()}\n{line}\n".lstrip()
    return text


def update(path: str, options: Options, values: Mapping[str, Any], example: str = "", mode: int = 0o600) -> bool:
    """Returns whether the file has changed."""
    try:
        before = Path(path).read_text("utf-8-sig") if os.path.exists(path) else None
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8, so dibs cannot add to it. Save it as UTF-8.") from None
    after = with_values(example if before is None else before, values)
    with open(f"{path}.new", "w") as draft:
        os.fchmod(draft.fileno(), mode)
        draft.write(after)
    try:
        read(draft.name, options)
    except BadInput as error:
        os.unlink(draft.name)
        raise BadInput(str(error).replace(draft.name, path)) from None
    os.replace(draft.name, path)
    return after != before
