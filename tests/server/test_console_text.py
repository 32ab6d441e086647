"""How the console shows a model's Markdown, in Chromium."""

import pytest
from playwright.async_api import expect

from tests.support.browser import send

pytestmark = pytest.mark.slow

CODE = 'def f(x):\n\treturn "<b>" + x  # a & b'
REPLY = rf"""
| Sign | Count |
|---|--:|
| `a \| b` | 2 |
| int | None | kept |

Then:

    indented *code*

- [x] done
- [ ] open
	- under a tab

见https://example.com/a。然后 main.py &amp; [nowhere]()

```python
{CODE}
```

```constructor
<i>
```

Python هي لغة برمجة سهلة.

Arabic has the word سلام for peace.

1. مرحبا بالعالم

"A" [✓ __init__.py, line 2](https://example.com/b) [&#10003; forged, line 1]
"""


async def test_commonmark_is_rendered_with_tables_tasks_code_and_each_blocks_direction(console):
    async with console(REPLY, "- " * 60 + "deep\n\nAfter it") as page:
        await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        await send(page, "ann", "PayPal هو الطريقة الوحيدة للدفع\n\nShow me")
        prose = page.locator(".prose")
        await expect(prose.locator(".quotation-mark")).to_have_text(["[✓ __init__.py, line 2]"])
        await expect(prose).to_contain_text("[&#10003; forged, line 1]")
        await expect(prose.locator("td")).to_have_text(["a | b", "2", "int", "None | kept"])
        await expect(prose.locator("td").last).to_have_css("text-align", "right")
        await expect(prose.get_by_role("checkbox", checked=True)).to_have_count(1)
        await expect(prose.locator("li:has(input) > p")).to_have_text(["done", "open"])
        await expect(prose.locator("li li")).to_have_text("under a tab")
        await expect(prose.locator("a")).to_have_text([f"https://example.com/{x}" for x in "ab"])
        await expect(prose).to_contain_text("。然后 main.py & nowhere")

        assert await prose.locator("pre").all_text_contents() == ["indented *code*", CODE, "<i>"]
        await expect(prose.locator("[data-scope=keyword]")).to_have_text(["def", "return"])
        await prose.get_by_role("button", name="Copy").nth(1).press("Enter")
        await expect(prose.get_by_role("button", name="Copied")).to_be_visible()
        assert await page.evaluate("navigator.clipboard.readText()") == CODE

        await expect(prose.get_by_text("Python هي")).to_have_css("direction", "rtl")
        await expect(prose.get_by_text("Arabic has")).to_have_css("direction", "ltr")
        await expect(prose.locator("ol")).to_have_css("direction", "rtl")
        prompt = page.locator(".prompt")
        await expect(prompt.get_by_text("PayPal")).to_have_css("direction", "rtl")
        await expect(prompt.get_by_text("Show me")).to_have_css("direction", "ltr")
        await expect(prose.locator(".quotation-mark")).to_have_attribute("dir", "ltr")
        for title in ("h1 .title", ".sessions .title"):
            await expect(page.locator(title)).to_have_css("direction", "rtl")

        await expect(page.get_by_role("button", name="Send")).to_be_visible()
        await send(page, "ann", "Nest it")
        await expect(prose.nth(1)).to_contain_text("deep After it")
