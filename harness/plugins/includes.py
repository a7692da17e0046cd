"""Reads an OpenCL file as one text, with the headers that it includes.

A driver's cache, a plug-in's hash and a standalone script then all see every line that is compiled.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from opconform.suites.files import read_text

# Comments and strings are matched only so that a directive within them is passed over.
_DIRECTIVE = re.compile(
    r'/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"'
    r'|^[ \t]*#[ \t]*(?:include[ \t]*["<](?P<header>[^">\n]+)[">]|(?P<once>pragma[ \t]+once))',
    re.DOTALL | re.MULTILINE,
)


def with_includes(
    path: Path, folders: Sequence[Path] = (), read: list[Path] | None = None, within: Sequence[Path] = ()
) -> str:
    """A header that is neither beside its includer nor in `folders` is left to the compiler.
    Each file that is read is added to `read`."""
    if read is not None:
        read.append(path)
    text = read_text(path)
    quoted_name = json.dumps(path.name)
    guard = ""  # in place of `#pragma once`, which means nothing once the files are one

    def expanded(match: re.Match[str]) -> str:
        nonlocal guard
        if match["once"]:
            guard = "OPCONFORM_ONCE_" + re.sub(r"\W", "_", f"{path.resolve().parent.name}_{path.name}")
            return f"#define {guard}"
        if not match["header"]:
            return match[0]
        places = (folder / match["header"] for folder in (path.parent, *folders))
        header = next((place.resolve() for place in places if place.is_file()), None)
        if not header:
            return match[0]
        if header in (*within, path):  # a cycle, which a header's own guard would end
            return ""
        line = text.count("\n", 0, match.start()) + 1
        return f"{with_includes(header, folders, read, (*within, path))}\n#line {line} {quoted_name}\n"

    whole = f"#line 1 {quoted_name}\n{_DIRECTIVE.sub(expanded, text)}"
    return f"#ifndef {guard}\n{whole}\n#endif" if guard else whole
