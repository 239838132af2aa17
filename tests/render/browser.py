"""The HTML report in a browser, used as a reader would use it."""

import time
from itertools import count

from onnxdiff.findings import Report
from tests.render.samples import rendered

TAB, ENTER, ESCAPE, RIGHT, SHIFT = "\ue004", "\ue007", "\ue00c", "\ue014", "\ue008"
_SHOWN = "[...document.querySelectorAll(arguments[0])].filter((e) => e.checkVisibility())"


class Page:
    def __init__(self, session, folder):
        self.session, self._folder, self._numbers = session, folder, count()

    def _save(self, html):
        """Always under a new name, or the browser would only move to the new fragment."""
        path = self._folder / f"{next(self._numbers)}.html"
        path.write_text(html, "utf-8")
        return path.as_uri()

    def open(self, source, address="", width=None):
        """A report or its HTML. Browsers have no window as narrow as a phone, so a frame stands in."""
        uri = self._save(rendered(source, "html") if isinstance(source, Report) else source)
        frame = f'<iframe src="{uri}#{address}" width="{width}" height="700" frameborder="0"></iframe>'
        self.session.get(self._save(frame) if width else f"{uri}#{address}" if address else uri)
        if width:
            self.session.switch_to.frame(0)
        self.wait_until_ready()
        return uri

    def wait_until_ready(self):
        self.wait(lambda: self.run("return document.body?.classList.contains('is-ready')"))

    def wait(self, condition):
        end = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < end
            time.sleep(0.01)

    def run(self, script, *arguments):
        return self.session.execute_script(script, *arguments)

    def each(self, selector, expression):
        """The expression, of `e`, for each element that is shown."""
        return self.run(f"return {_SHOWN}.map((e) => {expression})", selector)

    def texts(self, selector):
        return self.each(selector, "e.textContent.trim()")

    def text(self, selector):
        [found] = self.texts(selector)
        return found

    def find(self, selector, text="", scroll=False):
        """The first that has this text, or else holds it."""
        found = self.run(
            f"""const all = {_SHOWN}, text = arguments[1];
            const found = all.find((e) => e.textContent.trim() === text)
                ?? all.find((e) => e.textContent.includes(text));
            if (arguments[2]) found?.scrollIntoView({{block: "center", inline: "center"}});
            return found;""",
            selector,
            text,
            scroll,
        )
        assert found, (selector, text)
        return found

    def click(self, selector, text=""):
        from selenium.webdriver import ActionChains

        element = self.find(selector, text, scroll=True)
        # With the pointer, since geckodriver's own click refuses a link in an SVG.
        ActionChains(self.session, duration=0).click(element).perform()

    def search(self, text):
        box = self.find("input[type=search]")
        self.run("arguments[0].select()", box)
        box.send_keys(text)

    def paste(self, text):
        """A search in one step, which is quicker than typing."""
        script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input'))"
        self.run(script, self.find("input[type=search]"), text)

    def press(self, *keys):
        for key in keys:
            self.session.switch_to.active_element.send_keys(key)

    def is_in_sight(self, element):
        """Whether its middle is on the screen, with nothing over it."""
        return self.run(
            """const [e] = arguments, box = e.getClientRects()[0];
            const top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
            return Boolean(top) && (e.contains(top) || Boolean(e.closest("svg")?.contains(top)));""",
            element,
        )

    def table(self, selector):
        return self.each(f"{selector} tr", "[...e.cells].map((cell) => cell.innerText.trim())")
