"""Makes the text of a shard's `files`."""

import io
import json
import pickle
import re
from functools import cache, lru_cache
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from slurmgate.plan.scope import Scope
from slurmgate.suite.files import BARE, Content
from slurmgate.suite.setting import Setting

_WORD = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z_/][\w./-]*", re.ASCII)
_QUOTED_BARE = re.compile(f'"{re.escape(BARE)}([^"]*)"')


def resolve(content: Content, scope: Scope) -> Any:
    if isinstance(content, Setting):
        return scope.maybe(content)
    if isinstance(content, list):
        return [resolve(item, scope) for item in content]
    table = {scope.maybe(key): resolve(item, scope) for key, item in content.items()}
    names = [str(name) for name in scope.each(content)]
    if len(set(names)) < len(names):
        scope.problems.add(
            next(iter(content)).place, "two keys of this mapping come out the same; rename one"
        )
    return table


def render(name: str, resolved: Any) -> str:
    if isinstance(resolved, str):
        return resolved
    if name.lower().endswith(".json"):
        text = json.dumps(resolved, indent=2, ensure_ascii=False) + "\n"
    else:
        text = _as_yaml(pickle.dumps(resolved))
    return _QUOTED_BARE.sub(r"\1", text)


@lru_cache(maxsize=8192)  # It is slow, and many shards have equal files.
def _as_yaml(pickled: bytes) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _representer(), False, 2**30
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(pickle.loads(pickled), text)
    return text.getvalue()


@cache
def _representer() -> Any:
    """Most engines read YAML 1.1, where a bare `no` is false, `1:30` is 90 and `1e-05` is text."""

    class Representer(SafeRepresenter):
        pass

    def text(self: Any, value: str) -> Any:
        return self.represent_scalar("tag:yaml.org,2002:str", value, None if _WORD.fullmatch(value) else '"')

    def number(self: Any, value: float) -> Any:
        return self.represent_scalar("tag:yaml.org,2002:float", re.sub(r"^(-?\d+)e", r"\1.0e", repr(value)))

    Representer.add_representer(str, text)
    Representer.add_representer(float, number)
    return Representer
