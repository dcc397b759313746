"""Every call that a release allowed is still allowed, and leaves out the same defaults.

`tests/public_names.txt` follows the code, so it cannot by itself stop a name from going.
"""

import ast
import re
from pathlib import Path

import pytest

HERE = Path(__file__).parent
# What was changed on purpose: the release's text, and what it is held to instead.
CHANGES = {
    "pacpair rate --seed\n": "",  # see CHANGELOG.md, as for the next
    r"(workflows\.rate\(.*) seed=0,": r"\1",
    # The attacks' default steps are normalised; CHANGELOG.md says how to get the earlier ones.
    r"((?:Input|Weight)Ascent\(.*step_size=)0\.1": r"\1None",
    r"(input_attack_error\(.*loss=)\.\.\.": r"\1None",
    r"(pacpair\.train\(.*)\*\*settings": r"\1epochs, steps",  # which were always required
    r"ItemGibbs\.tilt": "ItemSampler.tilt",  # it is inherited
}


def signatures(lines):
    """Each name's arguments, if it has any. A flag's spellings count one by one."""
    found = {}
    for line in lines:
        if line.startswith("pacpair "):
            _, command, *flags = line.split()
            found |= dict.fromkeys(f"{command} {flag}" for flag in flags)
        else:
            name, bracket, rest = line.partition("(")
            found[name] = ast.parse(f"def f({rest}: ...").body[0].args if bracket else None
    return found


def defaults(arguments):
    """Each named argument's default as text, or None if it is required."""
    missing = [None] * (len(arguments.args) - len(arguments.defaults))
    names = [each.arg for each in arguments.args + arguments.kwonlyargs]
    values = missing + arguments.defaults + arguments.kw_defaults
    return {name: value and ast.unparse(value) for name, value in zip(names, values, strict=True)}


def accepts_old_calls(now, then):
    if then is None or now is None:
        return then is None
    old, new = defaults(then), defaults(now)
    return (
        list(new)[: len(now.args)][: len(then.args)] == list(old)[: len(then.args)]
        and all(name in new and value in (None, new[name]) for name, value in old.items())
        and all(new[name] is not None for name in new.keys() - old.keys())
        and all(getattr(now, rest) for rest in ("vararg", "kwarg") if getattr(then, rest))
    )


def broken(released, current):
    then, now = signatures(released), signatures(current)
    return [name for name in then if not (name in now and accepts_old_calls(now[name], then[name]))]


@pytest.mark.parametrize("path", sorted(HERE.glob("*/names.txt")), ids=lambda p: p.parent.name)
def test_the_calls_of_a_release_still_work(path):
    text = path.read_text().replace("train(key, model, pairs, **", "train(key, model, pairs, *, **")
    for old, new in CHANGES.items():
        text = re.sub(old, new, text)
    released = text.splitlines()
    assert len(released) > 300
    assert not broken(released, (HERE.parent / "public_names.txt").read_text().splitlines())


@pytest.mark.parametrize(
    ("current", "is_kept"),
    [
        ("f(a, b=1, *, c=2, **rest)", True),
        ("f(a=0, b=1, c=2, *, d=3, **rest)", True),
        ("g(a, b=1, *, c=2, **rest)", False),
        ("f", False),
        ("f(x, b=1, *, c=2, **rest)", False),
        ("f(a, d=3, b=1, *, c=2, **rest)", False),
        ("f(a, *, b=1, c=2, **rest)", False),
        ("f(a, b, *, c=2, **rest)", False),
        ("f(a, b=1, *, c=3, **rest)", False),
        ("f(a, b=1, *, c=2, d, **rest)", False),
        ("f(a, b=1, *, c=2)", False),
    ],
)
def test_only_additions_count_as_compatible(current, is_kept):
    assert broken(["f(a, b=1, *, c=2, **rest)"], [current]) == ([] if is_kept else ["f"])
