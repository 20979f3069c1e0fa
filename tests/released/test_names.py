"""A later release may add names, arguments and flags. It may not remove, rename or reorder any."""

import inspect
import json
import pkgutil

from tests.released import programs
from tests.released.conftest import FIXTURES

ROWS = [json.loads(line) for line in (FIXTURES / "names.jsonl").read_text().splitlines()]
KINDS = inspect.Parameter


def split(parameters):
    return [(name, int(kind), default) for name, kind, default in (each.split(" ", 2) for each in parameters)]


def breaks(released, today):
    """The ways in which a call that worked would now fail, or mean something else."""
    positional = [each for each in today if each[1] <= KINDS.POSITIONAL_OR_KEYWORD]
    by_name = {each[0]: each for each in today if each[1] in (KINDS.POSITIONAL_OR_KEYWORD, KINDS.KEYWORD_ONLY)}
    matched = []
    for place, (name, kind, default) in enumerate(released):
        # No caller names a method's receiver.
        kind = KINDS.POSITIONAL_ONLY if name == "self" else kind
        if kind in (KINDS.VAR_POSITIONAL, KINDS.VAR_KEYWORD):
            found = next((each for each in today if each[1] == kind), None)
        else:
            at_place = positional[place] if place < len(positional) else None
            found = at_place if kind == KINDS.POSITIONAL_ONLY else by_name.get(name)
            if kind == KINDS.POSITIONAL_OR_KEYWORD and found != at_place:
                yield f"{name} has moved"
        matched.append(found)
        if found is None:
            yield f"{name} is gone"
        # A marker object may take a default's place, to tell whether the argument was given.
        elif default and found[2] not in (default, "..."):
            yield f"the default of {name} was {default}"
    for name, kind, default in today:
        is_variadic = kind in (KINDS.VAR_POSITIONAL, KINDS.VAR_KEYWORD)
        if (name, kind, default) not in matched and not default and not is_variadic:
            yield f"{name} is new and required"


def test_the_comparison_notices_each_kind_of_break():
    released = split(programs.parameters_of(lambda a, b=1, *, c=2: None))
    changed = [lambda b, a=1, *, c=2: 0, lambda a, b=2, *, c=2: 0, lambda a, b=1: 0, lambda a, b=1, *, c=2, d: 0]
    assert all(list(breaks(released, split(programs.parameters_of(each)))) for each in changed)
    assert not list(breaks(released, split(programs.parameters_of(lambda a, b=1, d=0, c=2, **more: None))))


def test_every_name_is_still_public_and_takes_the_same_arguments():
    public, problems = programs.public_names(), []
    for row in ROWS:
        owner, _, member = row["name"].rpartition(".")
        if row["name"] not in public and not (inspect.isclass(public.get(owner)) and hasattr(public[owner], member)):
            problems.append(f"{row['name']} is gone")
        elif row.get("parameters") is not None:
            today = programs.parameters_of(pkgutil.resolve_name(row["name"])) or []
            released = split(row["parameters"])
            if owner.endswith((".Tensor", ".Parameter")) and member.startswith("__"):
                # Python passes an operator its receiver, which the Array API standard wants to be named `self`.
                released[0] = ("self", *released[0][1:])
            problems += [f"{row['name']}: {each}" for each in breaks(released, split(today))]
    assert not problems


def test_every_flag_still_takes_what_it_took():
    today = programs.flags()
    for command, flags in json.loads((FIXTURES / "flags.json").read_text()).items():
        for flag, released in flags.items():
            assert today[command][flag]["nargs"] == released["nargs"], (command, flag)
            assert set(today[command][flag]["choices"]) >= set(released["choices"]), (command, flag)
