import shutil
import subprocess
from urllib.parse import unquote

import pytest
from PIL import Image

from nanbench.report.page import write_report
from report_examples import RUNS

# Returns what a reader cannot see all of: text outside the screen, or outside a box that clips or scrolls it.
CUT_OFF = """() => {
  const cut = [], walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, range = document.createRange();
    if (!node.data.trim() || node.parentElement.closest("nav") || !node.parentElement.checkVisibility()) continue;
    range.selectNodeContents(node);
    const text = range.getBoundingClientRect();
    const box = (node.parentElement.closest("td, th, .source") ?? document.documentElement).getBoundingClientRect();
    const slack = node.parentElement.closest("pre") ? 9 : 1;
    if (text.right > Math.min(box.right + slack, innerWidth) || text.left < 0) cut.push(node.data);
  }
  return cut;
}"""
# Returns the text whose contrast with what is behind it is below WCAG's 4.5 to 1.
FAINT = """() => {
  const luminance = (colour) => {
    const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
    const [r, g, b] = colour.match(/[\\d.]+/g).map((c) => linear(c / 255));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  };
  return [...document.querySelectorAll("body *:not(script)")].filter((element) => {
    if (element.children.length || !element.textContent.trim()) return false;
    const style = getComputedStyle(element), ink = element.closest("svg") ? style.fill : style.color;
    const [dark, light] = [luminance(ink), luminance(behind(element))].sort((a, b) => a - b);
    return (light + 0.05) / (dark + 0.05) < 4.5;
  }).map((element) => element.textContent);
}"""


class Reader:
    """A page in the browser, with what it asked for and complained of."""

    def __init__(self, page):
        self.page, self.requests, self.errors = page, [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("console", lambda message: self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def each_page(self):
        """Follows each link of the navigation bar, and yields the one page that it shows."""
        for link in self.page.locator(".pages a").all():
            link.click()
            link.and_(self.page.locator("[aria-current=page]")).wait_for()
            (shown,) = self.page.locator(".page:visible").all()
            assert shown.get_attribute("id") == unquote(link.get_attribute("href")[1:])
            yield shown

    def copied(self, block):
        """Returns what the block's button puts on the clipboard, when it is pressed from the keyboard."""
        self.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        button = block.locator("xpath=preceding-sibling::button[1]")
        button.press("Enter")
        button.filter(has_text="Copied").wait_for()
        return self.page.evaluate("navigator.clipboard.readText()")

    def cut_off(self):
        self.page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        too_wide = self.page.evaluate("document.documentElement.scrollWidth > innerWidth")
        return [*self.page.evaluate(CUT_OFF), *(["the page"] if too_wide else [])]

    def faint(self):
        return self.page.evaluate(FAINT)

    def is_on_screen(self, locator):
        """Whether it lies within the window, and no bar covers its first line."""
        return locator.evaluate("""element => {
          const box = element.getClientRects()[0], shown = document.elementFromPoint(box.left + 2, box.top + 4);
          return element.contains(shown) && element.getBoundingClientRect().bottom <= innerHeight;
        }""")


@pytest.fixture(scope="session")
def reports(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("report") for name in RUNS}
    for name, folder in folders.items():
        write_report(RUNS[name](), folder)
    return folders


@pytest.fixture
def read(browser):
    readers = []

    def open_page(folder, anchor="", width=1280, **options):
        readers.append(Reader(browser.new_page(viewport={"width": width, "height": 800}, **options)))
        readers[-1].page.goto(f"{(folder / 'index.html').as_uri()}#{anchor}")
        return readers[-1]

    yield open_page
    for reader in readers:
        reader.page.close()


@pytest.fixture
def printed(tmp_path):
    """Prints a page with no backgrounds, as a browser does. Returns each sheet's text, and all the colours."""
    if not shutil.which("pdftoppm"):
        pytest.skip("poppler's tools are not on PATH")

    def print_page(page):
        file = tmp_path / "printed.pdf"
        page.pdf(path=file, format="A4")
        text = subprocess.run(["pdftotext", "-layout", file, "-"], capture_output=True, text=True, check=True).stdout
        subprocess.run(["pdftoppm", "-r", "60", file, tmp_path / "sheet"], check=True)
        colours = {colour for sheet in tmp_path.glob("sheet*") for _, colour in Image.open(sheet).getcolors(2**24)}
        return text.split("\f")[:-1], colours

    return print_page
