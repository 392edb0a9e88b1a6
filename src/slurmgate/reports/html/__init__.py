"""`report.html`: one self-contained page. Its charts are drawn here, so it reads with scripts blocked."""

from slurmgate.reports.html.page import compile_templates, render

__all__ = ["compile_templates", "render"]
