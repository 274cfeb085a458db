"""An HTML report, taken apart by Python's parser."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text, self._open = [], "", []
        self.feed(html)
        assert not self._open

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag != "meta":
            self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.text += data

    def find(self, tag, kind=""):
        return [found for name, found in self.elements if name == tag and kind in found.get("class", "")]

    def is_inert(self):
        """Whether it has nothing that runs or fetches."""
        active = {"script", "img", "link", "iframe", "object", "a"}
        names = {name for _, attributes in self.elements for name in attributes}
        fetches = any(name in ("src", "href") or name.startswith("on") for name in names) or "url(" in self.text
        return not fetches and not active & {tag for tag, _ in self.elements}
