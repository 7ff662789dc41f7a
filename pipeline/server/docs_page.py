"""The page at /docs, for reading about the questions and trying them. It fetches nothing else."""

import base64
import hashlib
from collections.abc import Mapping
from html import escape

from spectrail.server.questions import Question

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 48rem; margin: 2rem auto; padding: 0 1rem }
textarea { width: 100%; box-sizing: border-box; font: 14px monospace }
pre { white-space: pre-wrap; overflow-wrap: anywhere }
"""
_SCRIPT = """
for (const form of document.forms) form.onsubmit = async (event) => {
  event.preventDefault();
  const shown = form.querySelector("pre");
  try {
    const reply = await fetch(form.action, {method: "POST", body: form.elements.body.value});
    shown.textContent = `${reply.status}\\n${JSON.stringify(await reply.json(), null, 2)}`;
  } catch (error) {
    shown.textContent = error;
  }
};
"""


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; connect-src 'self'; frame-ancestors 'none'; "
    f"script-src {_source(_SCRIPT)}; style-src {_source(_STYLE)}"
}


def docs_page(questions: Mapping[str, type[Question]]) -> str:
    """Its links are relative, so that it works behind a proxy that adds a prefix."""
    forms = (
        f"<h2>POST /{route}</h2><p>{escape(kind.__doc__ or '')}</p>"
        f"<p>Keys: {', '.join(f'<code>{name}</code>' for name in kind.model_fields)}.</p>"
        f'<form action="{route}"><textarea name="body" aria-label="The body for /{route}">'
        "{}</textarea><button>Ask</button><pre></pre></form>"
        for route, kind in questions.items()
    )
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Spectrail</title>'
        f"<style>{_STYLE}</style><h1>Spectrail</h1><p>A question is a JSON object. "
        '<a href="openapi.json">openapi.json</a> has its types and limits. See also '
        '<a href="health">health</a> and <a href="metrics">metrics</a>.</p>'
        f"{''.join(forms)}<script>{_SCRIPT}</script></html>"
    )
