"""A Griffe extension that gives mkdocstrings the public names, as `reference.py` defines them.

Reading the source alone would miss the constructors that Equinox generates and what a class takes
from its private bases, and would hide shapes behind private aliases such as `Scalar`. So names,
arguments and defaults come from the live objects, and annotations from the source, with aliases
written out.
"""

import dataclasses
import inspect
import re
from typing import Any

import griffe

from scripts import reference

ENTRY = re.compile(r"^ {4}([\w, *]+): (.*)", re.M)


def source_path(member: Any) -> str:
    return f"{member.__module__}.{member.__qualname__}"


def is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


class PublicNames(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        self.source = pkg.modules_collection
        public = [
            (self.source[module.__name__], name, member)
            for module in reference.public_modules()
            for name, member in reference.public_members(module).items()
        ]
        self.links = {
            source_path(member): griffe.ExprName(name, parent=module)
            for module, name, member in public
            if inspect.isclass(member)
        }
        # Everything is read before anything is replaced.
        entries = [(module, self.entry(module, name, member)) for module, name, member in public]
        for module, entry in entries:
            module.members[entry.name], entry.parent = entry, module

    def entry(self, module: griffe.Module, name: str, member: Any) -> griffe.Object:
        if inspect.isclass(member):
            return self.kind(name, member)
        if reference.is_class_or_function(member):
            return self.function(name, member)
        kinds = (self.links.get(source_path(kind)) for kind in type(member).__mro__)
        constant = griffe.Attribute(name, annotation=next(filter(None, kinds), None))
        constant.docstring = docstring(module[name].docstring.value)
        return constant

    def function(self, name: str, member: Any) -> griffe.Function:
        written = self.source[source_path(inspect.unwrap(member))]
        return griffe.Function(
            name,
            parameters=self.parameters(member, {each.name: each for each in written.parameters}),
            returns=self.expanded(written.returns),
            docstring=docstring(member.__doc__),
        )

    def kind(self, name: str, kind: type) -> griffe.Class:
        bases = [base for base in reversed(kind.__mro__) if base.__module__.startswith("pacpair")]
        written = {}
        for base in bases:
            for part, member in self.source[source_path(base)].members.items():
                if member.is_function or member.annotation or part not in written:
                    written[part] = member
        parents = [base for base in bases[:-1] if source_path(base) in self.links]
        entry = griffe.Class(name, bases=[self.links[source_path(base)] for base in parents[-1:]])
        entry.docstring = docstring(kind.__doc__, self.attributes(kind, written))
        if reference.call(name, kind) != name:  # users construct it
            given = getattr(written.get("__init__"), "parameters", ())
            arguments = self.parameters(kind, written | {each.name: each for each in given})
            entry.set_member("__init__", griffe.Function("__init__", parameters=arguments))
        for part, method in reference.public_methods(kind).items():
            if callable(method):
                entry.set_member(part, self.function(part, method))
            else:
                found = self.expanded(written[part].annotation)
                entry.set_member(part, griffe.Attribute(part, annotation=found))
                entry[part].docstring = docstring(method.__doc__)
            entry[part].labels = written[part].labels & {"classmethod", "staticmethod", "property"}
        return entry

    def attributes(self, kind: type, written: dict[str, Any]) -> list[griffe.DocstringAttribute]:
        found = []
        for names, meaning in reference.public_attributes(kind).items():
            types = [
                self.expanded(getattr(written.get(name), "annotation", None))
                for name in names.split(", ")
            ]
            shown = types[0] if len(types) == 1 else griffe.ExprTuple(types, implicit=True)
            shown = shown if all(types) else None
            found.append(griffe.DocstringAttribute(names, annotation=shown, description=meaning))
        return found

    def parameters(self, member: Any, written: dict[str, Any]) -> griffe.Parameters:
        found = []
        for name, live in inspect.signature(member).parameters.items():
            if name == "self" or name.startswith("_"):
                continue
            source = written.get(name)
            found.append(
                griffe.Parameter(
                    name,
                    annotation=self.expanded(getattr(source, "annotation", None)),
                    kind=griffe.ParameterKind[live.kind.name.lower()],
                    default=None if live.default is live.empty else default(live.default, source),
                )
            )
        return griffe.Parameters(*found)

    def expanded(self, annotation: Any) -> Any:
        """With pacpair's aliases written out, and its public classes as links."""
        if isinstance(annotation, list | tuple):
            return [self.expanded(each) for each in annotation]
        if isinstance(annotation, griffe.ExprName | griffe.ExprAttribute):
            path = annotation.canonical_path
            while path.startswith("pacpair.") and self.source[path].is_alias:
                path = self.source[path].target_path
            if not path.startswith("pacpair."):
                return annotation
            target = self.source[path]
            if target.is_attribute and not isinstance(target.value, griffe.ExprCall):
                return self.expanded(target.value)
            return self.links.get(target.path, target.name)
        if isinstance(annotation, str):  # a shape's leading space is only for the linter
            return re.sub(r"^' ?(.*)'$", r'"\1"', annotation)
        if not isinstance(annotation, griffe.Expr):
            return annotation
        parts = {
            each.name: getattr(annotation, each.name) for each in dataclasses.fields(annotation)
        }
        return type(annotation)(**{name: self.expanded(part) for name, part in parts.items()})


def default(value: Any, written: griffe.Parameter | griffe.Attribute) -> str:
    if is_plain(value):
        return repr(value)
    text = written.default if isinstance(written, griffe.Parameter) else written.value
    if isinstance(text, griffe.ExprName) and text.name.startswith("_"):
        text = text.resolved.value
    if isinstance(text, griffe.ExprCall) and text.canonical_name == "field":
        given = {each.name: each.value for each in text.arguments}
        return str(given.get("default") or f"{given['default_factory']}()")
    return str(text)


def docstring(
    text: str | None, attributes: list[griffe.DocstringAttribute] | None = None
) -> griffe.Docstring:
    """Parsed here, since several arguments may share a line, and doctests have no heading."""
    sections: list[griffe.DocstringSection] = []
    examples = []
    for paragraph in inspect.cleandoc(text or "").split("\n\n"):
        if paragraph.startswith(">>>"):
            examples.append(griffe.DocstringSectionText(f"```pycon\n{paragraph}\n```"))
        elif paragraph.startswith("Args:"):
            entries = ENTRY.findall(reference.unwrapped(paragraph))
            arguments = [griffe.DocstringParameter(a, description=b) for a, b in entries]
            sections.append(griffe.DocstringSectionParameters(arguments))
        elif not paragraph.startswith("Attributes:"):
            sections.append(griffe.DocstringSectionText(paragraph))
    if attributes:
        sections.append(griffe.DocstringSectionAttributes(attributes))
    parsed = griffe.Docstring(text or "")
    parsed.parsed = sections + examples
    return parsed
