"""A plan as one self-contained web page, built from the files in `viewer` and the plan's JSON."""

from html import escape
from importlib.resources import files
from string import Template

# They share one scope, and each uses only those before it.
_SCRIPTS = ("text", "plan", "viewport", "charts", "gestures", "card", "tables", "summary", "main")


def render_page(plan_json: str) -> str:
    return Template(_read("page.html")).substitute(
        style=_read("page.css"),
        script="\n".join(_read(f"{name}.js") for name in _SCRIPTS),
        # Only "<" can start something that ends a script element, and JSON has it only in strings.
        plan=plan_json.replace("<", r"\u003c"),
    )


def render_frame(plan_json: str) -> str:
    """For a notebook. The sandbox keeps the page and the notebook out of each other's reach."""
    return (
        '<iframe title="Memory plan" sandbox="allow-scripts" '
        'style="width: 100%; height: 860px; border: 0" '
        f'srcdoc="{escape(render_page(plan_json))}"></iframe>'
    )


def _read(name: str) -> str:
    return files(__package__).joinpath("viewer", name).read_text(encoding="utf-8")
