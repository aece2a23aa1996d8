"""Boxes as lines of text: OpenPCDet's `x y z length width height yaw class`, or columns that are named."""

import re
from collections.abc import Sequence
from contextlib import suppress

from lidar_models.files.boxes.stored import LINES, SIZE, StoredBoxes
from lidar_models.support.settings import unknown

USUAL = "x", "y", "z", *SIZE, "yaw", "class"
QUATERNION = "qx", "qy", "qz", "qw"
KITTI = ("kitti",)  # in the camera's frame, which takes a calibration to leave
PRESETS = {"kitti_untransformed": ("class", *"_" * 7, *SIZE[::-1], "x", "y", "z", "yaw")}  # as labelCloud names it
_ALIASES = {
    "x": "cx center_x", "y": "cy center_y", "z": "cz center_z", "bottom": "", "length": "l dx", "width": "w dy",
    "height": "h dz", "roll": "rx", "pitch": "ry", "yaw": "rz heading heading_angle", **dict.fromkeys(QUATERNION, ""),
    "class": "label name type category category_name class_name class_id", "_": "score id track_id vx vy",
}  # fmt: skip
ROLES = {alias: role for role, aliases in _ALIASES.items() for alias in (role, *aliases.split())}
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
LONGEST_LINE = 2000


def column_roles(names: Sequence[str]) -> tuple[str, ...]:
    """Give each column its usual name, or `_` for one to skip."""
    names = tuple(name.strip().lower() for name in names)
    if names in ((), KITTI):
        return names
    if len(names) == 1 and names[0] in PRESETS:
        return PRESETS[names[0]]
    if strays := [name for name in names if name not in ROLES]:
        raise ValueError(unknown("box column", strays[0], [*_ALIASES, *KITTI, *PRESETS]))
    roles = tuple(ROLES[name] for name in names)
    counts = dict.fromkeys(("x", "y", "bottom" if "bottom" in roles else "z", *SIZE), 1)
    counts |= dict.fromkeys(QUATERNION, 1) if set(QUATERNION) & set(roles) else {}
    for role in [*counts, *roles]:
        if role != "_" and roles.count(role) != 1:
            raise ValueError(f"the box columns must name {role} once, but do so {roles.count(role)} times")
    return roles


def parse_box_lines(text: str, columns: Sequence[str] = ()) -> StoredBoxes:
    """Parse a box on each line. Without `columns`, they are those of the header, or else the usual ones."""
    plain = [line.split() for line in text.splitlines()]
    if not columns and all(len(cells) == 8 and cells[7].isidentifier() for cells in plain):  # as programs write them
        with suppress(ValueError):
            numbers = [[*map(float, cells[:6]), 0, 0, float(cells[6])] for cells in plain]
            return StoredBoxes.of(LINES, [cells[7] for cells in plain], numbers)
    roles = column_roles(columns)
    names: list[str] = []
    rows: list[list[float]] = []
    titles: list[str] = []  # for each line taken as a title, the error to raise if no box follows
    for number, line in enumerate(text.splitlines(), 1):
        if len(line) > LONGEST_LINE:
            raise ValueError(f"line {number} is past the limit of {LONGEST_LINE} characters")
        cells = _cells(line.strip().lstrip("#"))
        is_comment = line.lstrip().startswith("#") and not re.match(r"\s*#(DIV/0!|N/A|NUM!|REF!|VALUE!|NAME\?)", line)
        if not rows and (header := _header(cells)):
            roles, titles = column_roles(columns) or header, []
        elif is_comment or not cells:
            continue
        elif not rows and _is_title(cells):
            known = {place: ROLES[name] for place, name in enumerate(map(_plain, cells)) if name in ROLES}
            is_header = len(cells) >= 7 and len(known) >= 3
            if is_header and not roles and any(role != USUAL[place] for place, role in known.items() if place < 8):
                raise ValueError(f"line {number} names the columns {line[:80]!r}; give their roles in data.box_columns")
            titles = [] if is_header else [*titles, _error_message(number, line, roles)]
        elif box := _box(cells, roles):
            names.append(box[0])
            rows.append(box[1])
        else:
            raise ValueError(_error_message(number, line, roles))
    if titles and not rows:  # some other text, which must not pass for a frame with no objects
        raise ValueError(titles[0])
    return StoredBoxes.of(LINES, names, rows)


def is_whole(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and _value(cell).is_integer()


def _value(cell: str) -> float:
    return float(cell.replace(",", "."))


def _cells(line: str) -> list[str]:
    """Split a line at semicolons, tabs, commas or blanks. Commas that are no separators may be decimal."""
    line = line.replace("\N{MINUS SIGN}", "-").strip(" \t,;")
    for separator in ";", "\t", ",":
        cells = [cell.strip().strip('"') for cell in line.split(separator)]
        if len(cells) >= 6 and not any(re.match(r"[-+.\d]+\s", cell) for cell in cells[:7]):
            return cells
    decimal_commas = re.search(r"\d[\s;]+[-+.\d]", line) and not re.search(r"\d,\s", line)
    cells = re.findall(r'"[^"]*"|[^\s;"]+' if decimal_commas else r'"[^"]*"|[^\s,;"]+', line)
    return [cell.strip('"') for cell in cells]


def _header(cells: list[str]) -> tuple[str, ...]:
    """The roles, if the cells are the names of a box's columns."""
    if len(cells) < 6 or _NUMBER.fullmatch(cells[0]):
        return ()
    names = list(map(_plain, cells))
    try:
        roles = column_roles([name if name in ROLES else "_" for name in names])
    except ValueError:
        return ()
    has_heading, all_known = "yaw" in roles or "qw" in roles, all(name in ROLES for name in names)
    return roles if (has_heading and "class" in roles) or (all_known and (has_heading or "pitch" not in roles)) else ()


def _plain(name: str) -> str:
    """A column's name, in lower case and without its unit."""
    return re.split(r"[(\[]", name)[0].strip().lower().replace(" ", "_")


def _is_title(cells: list[str]) -> bool:
    """Whether a line has too few numbers to be a box, even a faulty one."""
    numbers = [word for word in re.split(r"[\s;]", " ".join(cells)) if _NUMBER.fullmatch(word)]
    return not _NUMBER.fullmatch(cells[0]) and len(numbers) < 5 and sum(not is_whole(cell) for cell in numbers) < 2


def _box(cells: list[str], roles: tuple[str, ...]) -> tuple[str, list[float]] | None:
    """The class and the numbers, if the cells fit the roles. A class may be several words, and a score may follow."""
    is_named, roles = bool(roles), roles or USUAL
    if len(cells) > len(roles) and _NUMBER.fullmatch(cells[-1]) and "class" in roles:
        cells = cells[:-1] if roles[-1] == "class" or (roles[0] == "class" and len(roles) == 15) else cells
    start = roles.index("class") if "class" in roles else len(roles)
    end = start + len(cells) - len(roles) + 1
    words = cells[start:end] if "class" in roles else ["object"]
    if len(cells) < len(roles) or ("class" not in roles and len(cells) > len(roles)):
        return None
    if any(map(_NUMBER.fullmatch, words)) and not (len(words) == 1 and is_whole(words[0])):
        return None
    found = dict(zip(roles, [*cells[:start], "", *cells[end:]], strict=False))
    try:
        box = {role: _value(cell) for role, cell in found.items() if role not in ("class", "_")}
    except ValueError:
        return None
    if not is_named and min(box[side] for side in SIZE) <= 0 and is_whole(cells[0]) and is_whole(cells[-1]):
        return None
    z = box["bottom"] + box["height"] / 2 if "bottom" in box else box["z"]
    rotation = [box.get(role, 0) for role in (QUATERNION if "qw" in box else ("roll", "pitch", "yaw"))]
    return " ".join(words).strip(), [box["x"], box["y"], z, *(box[side] for side in SIZE), *rotation]


def _error_message(number: int, line: str, roles: tuple[str, ...]) -> str:
    """What a line should be, and which other convention it seems to follow."""
    message = f"line {number} must be `{' '.join(roles or USUAL)}`, but is {line[:80]!r}"
    cells = _cells(line)
    shape = "".join("n" if _NUMBER.fullmatch(cell) else "w" for cell in cells)
    place, setting = "x,y,z,length,width,height", "set data.box_columns="
    if roles:
        return message
    if re.fullmatch("wn{14,15}", shape):
        return (
            f"{message}. That is KITTI's form: {setting}kitti for boxes in a camera's frame, which need its "
            "calibration, or kitti_untransformed for labelCloud's in the cloud's frame"
        )
    if re.fullmatch("w+n{7,8}", shape) or (shape == "n" * 8 and is_whole(cells[0])):
        return f"{message}. If the class comes first, {setting}class,{place},yaw"
    for pattern, convention, rest in (
        ("n{9}(w+n?|n)", "three angles", ",roll,pitch,yaw,class"),
        ("n{10}(w+n?|n)", "a quaternion", ",qw,qx,qy,qz,class"),
        ("n{6}w+", "no yaw", ",class"),
        ("n{7}", "no class", ",yaw"),
    ):
        if re.fullmatch(pattern, shape):
            return f"{message}. If it has {convention}, {setting}{place}{rest}, or whichever order it has"
    return f"{message}. Other columns can be named with data.box_columns"
