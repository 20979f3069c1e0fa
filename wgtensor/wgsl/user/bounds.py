"""Clamps every index in a user's WGSL to the size of what it indexes.

This reads just enough of the grammar to know the form of each name. It may accept source that is wrong, which the
compiler then refuses, but it never lets an index through unclamped: what it cannot follow is an error.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from wgtensor.wgsl.user import forms
from wgtensor.wgsl.user.forms import SCALAR, Array, Count, Form
from wgtensor.wgsl.user.tokens import NAME, NUMBER, SourceError, Token, tokenize

_VALUES = ("const", "let", "var")
_DECLARES = ("alias", "fn", "struct", *_VALUES)
# Words and marks of statements that neither declare a name nor are part of an expression.
_INERT = re.compile(r"break|continue|continuing|default|else|if|loop|return|switch|while|[;,:]|\+\+|--")
_UNARY = ("-", "!", "~", "*", "&")
# Assignments count as operators, whose result nothing uses.
_BINARY = re.compile(r"(<<|[-+*/%&|^<=])=?|!=|>|&&|\|\|")
# The header's raw binding for errors, and directives, whose lines would be moved out of their scope.
_NOT_VALUES = ("fault", "diagnostic", "enable", "requires")
# What the frame and the clamps are written in.
_RELIED_ON = re.compile(r"min|array|atomic|[fiu]32|f16|vec3u")


def clamp_indices(code: str, provided: Mapping[str, Form]) -> str:
    """`code`, which has no comments, with clamps on the same lines. `provided` holds the frame's names."""
    return _Clamper(code, provided).run()


class _Clamper:
    def __init__(self, code: str, provided: Mapping[str, Form]) -> None:
        self._code = code
        self._tokens = [*tokenize(code), Token("", len(code), code.count("\n") + 1)]
        self._at = 0
        #: The module's names, then those of each open block.
        self._scopes: list[dict[str, Form]] = [dict(provided)]
        #: Module declarations may come in any order, so each is read when first needed, from this token.
        self._unread: dict[str, int] = {}
        #: For each function: where its body starts, and its parameters.
        self._bodies: list[tuple[int, dict[str, Form]]] = []
        #: The compiler evaluates a constant expression, and checks its indices.
        self._is_constant = False
        self._insertions: dict[int, str] = {}
        self._counts: list[str] = []

    def run(self) -> str:
        try:
            self._find_declarations()
            while self._unread:
                self._read_declaration(next(iter(self._unread)))
            for start, parameters in self._bodies:
                self._at = start
                with self._scope(parameters):
                    self._block()
        except RecursionError:
            raise self._error("this is nested too deeply") from None
        pieces = [self._insertions.get(place, "") + character for place, character in enumerate(self._code)]
        return "\n".join(["".join(pieces), *self._counts])

    @property
    def _next(self) -> str:
        return self._tokens[self._at].text

    def _error(self, reason: str) -> SourceError:
        return SourceError(self._tokens[self._at].line, reason)

    def _take(self, pattern: str | re.Pattern[str] = ".+") -> str:
        if not re.fullmatch(pattern, text := self._next):
            raise self._error(f"unexpected {text!r}" if text else "the source ends too soon")
        self._at += 1
        return text

    def _accept(self, text: str) -> bool:
        found = self._next == text
        self._at += found
        return found

    @contextmanager
    def _scope(self, names: dict[str, Form]) -> Iterator[None]:
        self._scopes.append(names)
        yield
        self._scopes.pop()

    @contextmanager
    def _constant(self, is_constant: bool = True) -> Iterator[None]:
        before, self._is_constant = self._is_constant, self._is_constant or is_constant
        yield
        self._is_constant = before

    def _find_declarations(self) -> None:
        depth = 0
        while self._next:
            start, word = self._at, self._take()
            depth += (word == "{") - (word == "}")
            if depth == 0 and word in _DECLARES:
                name = self._declared_name()
                if name in self._unread or _RELIED_ON.fullmatch(name):
                    raise self._error(f"the name {name!r} is taken")
                self._unread[name] = start

    def _declared_name(self) -> str:
        if self._accept("<"):
            while self._take() != ">":
                pass
        return self._take(NAME)

    def _read_declaration(self, name: str) -> None:
        resume, scopes = self._at, self._scopes
        self._at, self._scopes = self._unread.pop(name), scopes[:1]
        # Until it is read, so that a declaration in terms of itself is unknown.
        scopes[0][name] = None
        keyword = self._take()
        self._declared_name()
        form: Form
        with self._constant():
            if keyword == "struct":
                self._take("{")
                form = self._typed_names("}")
            elif keyword == "fn":
                self._take(r"\(")
                parameters = self._typed_names(")")
                form = self._type() if self._accept("->") else None
                self._bodies.append((self._at, parameters))
            else:
                form = self._declared_form()
        scopes[0][name] = form
        self._at, self._scopes = resume, scopes

    def _typed_names(self, closer: str) -> dict[str, Form]:
        names = {}
        while not self._accept(closer):
            self._attributes()
            name = self._take(NAME)
            self._take(":")
            names[name] = self._type()
            self._accept(",")
        return names

    def _declared_form(self, is_local_variable: bool = False) -> Form:
        """Reads what follows a declared name: a type, a value or both."""
        if not self._accept(":"):
            self._take("=")
            return self._expression()
        start, form = self._tokens[self._at].start, self._type()
        if self._accept("="):
            self._expression()
        elif is_local_variable:
            # WGSL clears a variable each time that its declaration runs. In a loop, compilers may do so only once.
            end = self._tokens[self._at - 1].end
            self._insertions[end] = f" = {' '.join(self._code[start:end].split())}()"
        return form

    def _attributes(self) -> None:
        while self._accept("@"):
            self._take(NAME)
            with self._constant():
                self._arguments()

    def _type(self) -> Form:
        self._attributes()
        return self._named()

    def _block(self) -> None:
        self._attributes()
        self._take("{")
        with self._scope({}):
            self._statements("}")

    def _statements(self, closer: str) -> None:
        while not self._accept(closer):
            if self._next == "{":
                self._block()
            elif self._next == "@":
                self._attributes()
                if self._next == ";":
                    raise self._error("an attribute needs a statement")
            elif self._next in _VALUES:
                keyword = self._take()
                with self._constant(keyword == "const"):
                    name = self._declared_name()
                    self._scopes[-1][name] = self._declared_form(keyword == "var")
            elif self._accept("for"):
                self._take(r"\(")
                with self._scope({}):
                    self._statements(")")
                    self._block()
            elif self._accept("case") or self._accept("const_assert"):
                with self._constant():
                    self._expression()
                    while self._accept(",") and self._next not in (":", "{"):
                        self._expression()
            elif _INERT.fullmatch(self._next):
                self._take()
            else:
                self._expression()

    def _expression(self, in_template: bool = False) -> Form:
        # Only a product can differ in size from its operands, so only its precedence matters.
        earlier: Form = SCALAR
        term = self._operand()
        while _BINARY.fullmatch(self._next) and not (in_template and self._next == ">"):
            operator = self._take()
            if operator == ">":
                self._accept(">")
                self._accept("=")
            right = self._operand()
            if operator == "*":
                term = forms.product(term, right)
            elif operator in ("/", "%"):
                term = forms.elementwise(term, right)
            else:
                earlier, term = forms.elementwise(earlier, term), right
        return forms.elementwise(earlier, term)

    def _operand(self) -> Form:
        while self._next in _UNARY:
            self._take()
        start = self._at
        form: Form
        if self._accept("("):
            form = self._expression()
            self._take(r"\)")
        elif NUMBER.fullmatch(self._next):
            self._take()
            form = SCALAR
        else:
            form = self._named()
        while self._next in (".", "["):
            form = forms.member(form, self._take(NAME)) if self._take() == "." else self._index(form, start)
        return form

    def _named(self) -> Form:
        """Reads a variable, a type or a call."""
        if self._next in _NOT_VALUES and self._depth_of(self._next) < 0:
            raise self._error(f"{self._next!r} is not declared")
        name = self._take(NAME)
        if (depth := self._depth_of(name)) >= 0:
            self._arguments()
            return self._scopes[depth][name]
        if forms.TAKES_TEMPLATE.fullmatch(name) and self._accept("<"):
            form = self._templated(name)
            self._arguments()
            return form
        return forms.result(name, self._arguments())

    def _depth_of(self, name: str) -> int:
        """The innermost scope that declares `name`, or -1."""
        depth = next((n for n in reversed(range(len(self._scopes))) if name in self._scopes[n]), -1)
        if depth <= 0 and name in self._unread:
            self._read_declaration(name)
            return 0
        return depth

    def _arguments(self) -> list[Form]:
        arguments = []
        if self._accept("("):
            while not self._accept(")"):
                arguments.append(self._expression())
                self._accept(",")
        return arguments

    def _templated(self, name: str) -> Form:
        arguments: list[tuple[Form, list[Token]]] = []
        with self._constant():
            while not self._accept(">"):
                start = self._at
                arguments.append((self._expression(in_template=True), self._tokens[start : self._at]))
                self._accept(",")
        match name, arguments:
            case "array", [(element, _), (_, count)]:
                return Array(self._count(count), element)
            case ("ptr", [_, (form, _), *_]) | ("bitcast", [(form, _)]):
                return form
        return forms.predeclared(name)

    def _text(self, tokens: list[Token]) -> str:
        return " ".join(self._code[tokens[0].start : tokens[-1].end].split())

    def _count(self, tokens: list[Token]) -> Count:
        code = f"wg_bounds_u32({self._text(tokens)})"
        names = tuple((each.text, self._depth_of(each.text)) for each in tokens if NAME.fullmatch(each.text))
        if not names or any(depth > 0 for _, depth in names):
            return Count(code, names)
        # Under a name of its own, no local variable can hide a part of it.
        name = f"wg_bounds_count{len(self._counts)}"
        self._counts.append(f"const {name} = {code};")
        return Count(name)

    def _index(self, base: Form, base_start: int) -> Form:
        """Reads from after "[", and clamps the index unless the compiler is sure to check it."""
        start, array = self._at, forms.as_array(base)
        self._expression()
        is_literal = self._at == start + 1 and NUMBER.fullmatch(self._tokens[start].text)
        if not is_literal and not self._is_constant:
            indexed = self._text(self._tokens[base_start : start - 1])
            if array is None:
                raise self._error(f"cannot tell the size of {indexed!r}; give the variable an explicit type")
            for name, depth in array.count.names:
                if self._depth_of(name) != depth:
                    raise self._error(f"the size of {indexed!r} uses {name!r}, which is hidden here; rename one")
            # "| 0" keeps a float index an error.
            self._insertions[self._tokens[start].start] = "wg_bounds_clamp(wg_bounds_u32(("
            self._insertions[self._tokens[self._at].start] = f") | 0), {array.count.code})"
        self._take("]")
        return array.element if array else None
