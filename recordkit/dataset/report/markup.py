"""HTML that is built so that text is escaped unless it is known to be markup."""

from __future__ import annotations

import html
import re

from recordkit.dataset.display import visible


class Html(str):
    """Markup. Any other string is text, and so is whatever is made from this by formatting or joining."""


def tag(name: str, /, *children: str, **attributes: object) -> Html:
    """
    >>> tag("p", tag("b", "1 < 2"), class_='"')
    '<p class="&quot;"><b>1 &lt; 2</b></p>'
    """
    start = "".join(f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"' for key, value in attributes.items())
    inner = "".join(child if isinstance(child, Html) else _escaped(child) for child in children)
    return Html(f"<{name}{start}>" if name in ("img", "link", "meta") else f"<{name}{start}>{inner}</{name}>")


def _escaped(value: object) -> str:
    return html.escape(re.sub(r"[^\t\n]+", lambda run: visible(run[0]), str(value)))


# Every rule is under .rk, and greys are translucent, so that it also suits any notebook's theme.
STYLE = Html("""
.rk { --accent: #3f6fdb; --line: #8883; font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
.rk-page { color-scheme: light dark; max-width: 1120px; margin: 0 auto; padding: 32px 24px 56px }
.rk h1 { font-size: 26px; margin: 0 0 18px }
.rk h2 { font-size: 17px; margin: 34px 0 10px }
.rk h3 { font-size: 15px; margin: 0 0 8px }
.rk small, .rk dt, .rk figcaption, .rk .null { opacity: .68 }
.rk small, .rk figcaption { font-size: 12px }
.rk code, .rk .code { font: 12px/1.5 ui-monospace, monospace }
.rk h3 code { color: var(--accent); background: #3f6fdb1c; border-radius: 4px; padding: 2px 6px; margin-left: 4px }
.rk .card { border: 1px solid var(--line); border-radius: 8px; padding: 12px 14px; background: #8888880a }
.rk .tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); gap: 10px }
.rk .tiles b { display: block; font-size: 22px; font-weight: 600 }
.rk .field { display: flex; flex-wrap: wrap; gap: 12px 28px }
.rk .field > div { flex: 0 1 320px }
.rk .field + .field { margin-top: 10px }
.rk dl { display: grid; grid-template-columns: fit-content(40%) 1fr; gap: 3px 14px; margin: 0 }
.rk dl > dt, .rk dl > dd { margin: 0; padding: 0; float: none; width: auto; font-weight: normal }
.rk dd { white-space: pre-wrap; tab-size: 4 }
.rk .share { display: inline-block; width: 64px; height: 7px; margin-right: 8px; background: var(--line) }
.rk .share i { display: block; height: 100%; background: var(--accent) }
.rk figure { flex: 1 1 260px; margin: 0 }
.rk figure svg { display: block; width: 100%; height: 76px; margin-top: 6px; border-bottom: 1px solid #8888 }
.rk .counts { max-height: 210px; margin-top: 6px; overflow-y: auto; font-size: 12px }
.rk .counts dt { opacity: 1 }
.rk rect { fill: var(--accent) }
.rk g:hover rect { fill: #e8833a }
.rk .axis { display: flex; justify-content: space-between; gap: 12px }
.rk .samples { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); gap: 10px }
.rk .samples.pictures { grid-template-columns: repeat(auto-fill, minmax(165px, 1fr)) }
.rk dl + .samples, .rk p + .samples { margin-top: 12px }
.rk .samples img { display: block; width: 100%; height: 136px; margin: 4px 0 8px; object-fit: contain }
.rk .samples audio { display: block; width: 100%; height: 36px; margin: 4px 0 8px }
.rk .samples img.small { image-rendering: pixelated }
.rk .chunks { display: flex; flex-wrap: wrap; gap: 2px; margin: 4px 0 10px }
.rk .chunks i { width: 16px; height: 16px; border-radius: 2px; background: var(--accent) }
.rk .chunks i.first:not(:first-child) { margin-left: 10px }
.rk .chunks i:hover { background: #e8833a }
""")
