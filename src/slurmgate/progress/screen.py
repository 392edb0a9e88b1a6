"""The live table on a terminal."""

import time
from collections.abc import Sequence
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from slurmgate.driver.board import Row
from slurmgate.progress.table import HEADER, cells, most_telling, tally

_STYLES = {"passed": "green", "failed": "red", "running": "cyan", "retrying": "yellow", "pending": "yellow"}


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self._console = Console(file=stream, highlight=False)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def write(self, text: str) -> None:
        self._console.print(Text(text), soft_wrap=True)

    def show(self, rows: Sequence[Row]) -> None:
        table = Table(box=None, pad_edge=False, caption=tally(rows), caption_justify="left", expand=True)
        for title in HEADER:
            table.add_column(title, no_wrap=True, overflow="ellipsis", ratio=None if title else 1)
        now = time.time()
        for row in most_telling(rows, max(3, self._console.height - 6)):
            shard, state, *rest = map(Text, cells(row, now))
            state.stylize(_STYLES.get(row.state, "dim"))
            table.add_row(shard, state, *rest)
        self._live.update(table, refresh=True)

    def close(self) -> None:
        self._live.stop()
