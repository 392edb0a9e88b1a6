"""Gives the suite's settings their values, from a point and an environment."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from slurmgate.agent.secrets.credentials import SHORTEST_GUESSED_SECRET
from slurmgate.agent.secrets.secrecy import IF_A_SETTING, Secrecy
from slurmgate.model.manifest import PlannedShard
from slurmgate.suite.loader import Suite
from slurmgate.suite.problems import Place, Problems, quote
from slurmgate.suite.sections import Switchable
from slurmgate.suite.setting import Setting, Template, Variable

T = TypeVar("T")
K = TypeVar("K", bound=str)
Point = Mapping[str, str]


def point_of(shard: PlannedShard) -> dict[str, str]:
    return {name: str(value) for name, value in shard["point"].items()}


class Environment:
    """Knows which of its values are secret, and remembers which were read."""

    def __init__(
        self,
        environ: Mapping[str, str],
        secret_names: Collection[str],
        not_secrets: Collection[str] = (),
        *,
        is_known: bool = True,
    ) -> None:
        self.is_known = is_known  # False stands for that of a machine which will execute the plan
        self.environ = environ
        self.used: dict[str, str] = {}
        self.missing: set[str] = set()
        self.secrecy = Secrecy(environ, secret_names, not_secrets)

    def secrets_in(self, text: str, name: str = "") -> set[str]:
        """A short secret would be found in innocent text, so it counts only under its own name."""
        long = {one for one in self.secrecy.values if len(one) >= SHORTEST_GUESSED_SECRET and one in text}
        return long | self.secrecy.parts.get(name, set())


class _Unresolved(Exception):
    """The reason is already among the problems, or the environment is not known yet."""


@dataclass(frozen=True)
class Scope:
    """What cannot be resolved is noted in `problems` and reads as its default, so that all is found."""

    environment: Environment
    problems: Problems
    point: Point
    at_plan: Environment | None = None  # decides each `if`, where `environment` is a later one

    def at(self, point: Point) -> "Scope":
        return Scope(self.environment, self.problems, point, self.at_plan)

    def get(self, setting: Setting[T] | None, default: T) -> T:
        if setting is None:
            return default
        if setting.template is None:
            return setting.value  # type: ignore[return-value]
        try:
            text = self._expand(setting.template, setting.place, None)
            return setting.parse(text)
        except _Unresolved:
            return default
        except ValueError as error:
            self.problems.add(
                setting.place, f"`{setting.key}` cannot be {quote(text)} ({setting.text}): {error}"
            )
            return default

    def maybe(self, setting: Setting[T] | None) -> T | None:
        return self.get(setting, None)

    def each(self, settings: Iterable[Setting[T | None]]) -> list[T]:
        return [value for setting in settings if (value := self.maybe(setting)) is not None]

    def table(self, settings: Mapping[K, Setting[T]]) -> dict[str, T]:
        return {
            str(key): value for key, setting in settings.items() if (value := self.maybe(setting)) is not None
        }

    def with_secrets(self, setting: Setting[str]) -> tuple[str, set[str]]:
        """For `env`, the one place where a secret may go: the text, and the secrets in it."""
        secrets: set[str] = set()
        if setting.template is None:
            return setting.value or "", secrets
        try:
            return self._expand(setting.template, setting.place, secrets), secrets
        except _Unresolved:
            return "", set()

    def is_on(self, part: Switchable) -> bool:
        if self.at_plan:
            return Scope(self.at_plan, self.problems, self.point).is_on(part)
        if isinstance(part.if_, dict):
            return all(self.point.get(name) in self.each(wanted) for name, wanted in part.if_.items())
        return self.get(part.if_, True)

    def _expand(self, template: Template, place: Place, secrets: set[str] | None) -> str:
        parts: list[Any] = [
            part if isinstance(part, str) else self._value(part, place, secrets) for part in template
        ]
        if None in parts:
            raise _Unresolved
        return "".join(parts)

    def _value(self, variable: Variable, place: Place, secrets: set[str] | None) -> str | None:
        name = variable.name
        value = self.point.get(name) if variable.from_matrix else self.environment.environ.get(name)
        if not variable.from_matrix:
            if not self.environment.is_known:
                return None
            found = self.environment.secrets_in(value or "", name)
            if found and secrets is None:
                self.problems.add(
                    place,
                    f"${{{name}}} holds a secret, which only `env` and `secrets` may pass on; "
                    f"if it is only a setting, {IF_A_SETTING}",
                )
                return None
            if secrets is None:
                self.environment.used[name] = value or ""
            else:
                secrets |= found
        if not value and variable.default is not None:
            return self._expand(variable.default, place, secrets)
        if value is None:
            self.environment.missing.add(name)
            self.problems.add(place, _missing(variable))
        return value


def _missing(variable: Variable) -> str:
    name = variable.name
    if variable.from_matrix:
        return f"`{name}` has no value here for some point; give it one, or write ${{{name}:-default}}"
    if name.startswith("SLURMGATE_") or name in ("PORT", "RANK", "LOCAL_RANK", "WORLD_SIZE"):
        return f"${{{name}}} is not set before the job runs; use it in the command instead"
    return f"${{{name}}} is not set; export it, or write ${{{name}:-default}}"


def scope_of(suite: Suite, environ: Mapping[str, str]) -> Scope:
    """Outside any point, and with no problem yet."""
    return Scope(Environment(environ, suite.secret_names, suite.not_secrets), Problems(), {})
