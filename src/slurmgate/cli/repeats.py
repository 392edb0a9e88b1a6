"""An option that takes one value is refused when it is given two. Left alone, click keeps the last."""

from collections.abc import Mapping
from typing import Any

import click

_INSTEAD = {
    "--manifest": "Run the command once for each manifest",
    "--pool": "Run the command once for each pool, or leave --pool out for all of them",
}


def refusing_repeats(command: click.Command) -> click.Command:
    """Applied where commands are loaded, so that no option can be declared without it."""
    for option in command.params:
        if type(option) is click.Option and _takes_one_value(option):
            option.__class__ = _SingleOption
        elif type(option) is click.Argument and isinstance(option.type, click.Path):
            option.__class__ = _PathArgument
    for subcommand in command.commands.values() if isinstance(command, click.Group) else ():
        refusing_repeats(subcommand)
    return command


def _takes_one_value(option: click.Option) -> bool:
    return bool(option.secondary_opts) if option.is_flag else not (option.multiple or option.count)


class _PathArgument(click.Argument):
    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        if "" in (value if isinstance(value, tuple) else [value]):
            raise click.BadParameter("the path is blank", ctx, self)
        return super().type_cast_value(ctx, value)


class _SingleOption(click.Option):
    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        if self.is_flag:
            for names, value in ((self.opts, True), (self.secondary_opts, False)):
                parser.add_option(obj=self, opts=names, dest=self.name, action="append_const", const=value)
        else:
            parser.add_option(obj=self, opts=self.opts, dest=self.name, action="append", nargs=self.nargs)

    def handle_parse_result(
        self, ctx: click.Context, opts: Mapping[str, Any], args: list[str]
    ) -> tuple[Any, list[str]]:
        if self.name and self.name in opts:
            opts = {**opts, self.name: self._only(ctx, opts[self.name])}
            if opts[self.name] == "" and isinstance(self.type, click.Path):  # It would be taken for `.`.
                opts = {name: value for name, value in opts.items() if name != self.name}
        return super().handle_parse_result(ctx, opts, args)

    def _only(self, ctx: click.Context, given: list[Any]) -> Any:
        # A CI input that was left blank arrives as empty text, and takes nothing away from another value.
        values = [value for value in given if value != ""] or given
        if len(values) > 1 and len({self.type_cast_value(ctx, value) for value in values}) > 1:
            # The values are not shown: one may be a URL with a password.
            name = "/".join([self.opts[0], *self.secondary_opts])
            remedy = _INSTEAD.get(name, "Give it once")
            raise click.UsageError(f"{name} takes one value, and was given different ones. {remedy}.", ctx)
        return values[0]
