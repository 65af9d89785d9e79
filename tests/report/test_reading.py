"""Using a report in a real browser: going back, the keyboard, a phone, copying and printing."""

import io
import re
import subprocess

import pytest
from PIL import Image

from nanbench.report.page import write_report
from report_examples import SURVIVORS, variant
from support import results, trials

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]


@pytest.mark.parametrize("width", [1280, 390])
def test_back_returns_to_where_the_reader_was(read, reports, width):
    page = read(reports["core"], width=width).page
    link = page.locator(".remedies a").last
    link.evaluate("link => link.scrollIntoView({block: 'center'})")
    place = page.evaluate("scrollY")
    link.click()
    expect(link).to_be_hidden()
    page.go_back()
    expect(link).to_be_in_viewport()
    assert page.evaluate("scrollY") == place > 1000


def test_the_first_key_offers_to_skip_to_the_page_that_is_shown(read, reports):
    reader = read(reports["core"], "ppo_logstd")
    page = reader.page
    page.evaluate("document.body.tabIndex = -1; document.body.focus()")  # as when the address has no anchor
    page.keyboard.press("Tab")
    assert reader.is_on_screen(page.locator(":focus")) and page.locator(":focus").inner_text() == "Skip to the content"
    page.keyboard.press("Enter")
    assert (page.locator(":focus").inner_text(), page.url[-11:]) == ("PPO with an unbounded log_std", "#ppo_logstd")


@pytest.mark.parametrize("bar", [".pages", "#ppo_logstd .contents"])
def test_on_a_phone_a_bar_is_shaded_at_the_end_that_hides_more(read, reports, bar):
    strip = read(reports["core"], "ppo_logstd", 390).page.locator(bar)

    def is_shaded_at_each_end(scrolled_to):
        strip.evaluate("(bar, x) => bar.scrollTo(x, 0)", scrolled_to)
        picture = Image.open(io.BytesIO(strip.screenshot())).convert("L")
        return [picture.getpixel((x, 2)) < 200 for x in (1, picture.width - 2)]

    assert (is_shaded_at_each_end(0), is_shaded_at_each_end(5000)) == ([False, True], [True, False])


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_long_patch_and_a_command_are_copied_as_they_are(read, tmp_path, end):
    old, new = ([f"\tx{n} = {n * factor}  # <b> & é{end}".encode() for n in range(150)] for factor in (1, -1))
    for name, lines in (("a", old), ("b", new)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "train.py").write_bytes(b"".join(lines))
    patch = subprocess.run(["git", "diff", "--no-index", "--no-prefix", "a", "b"], cwd=tmp_path, capture_output=True)
    how = "git apply --unidiff-zero 'my  edits/fix.diff'"
    variants = [variant("baseline", "baseline"), variant("fix", patch=patch.stdout.decode(), how_to_apply=how)]
    write_report(results(trials("baseline", [5] * 5), trials("fix", SURVIVORS), variants=variants), tmp_path)
    reader = read(tmp_path, width=390)
    assert reader.copied(reader.page.locator(".command").first) == how
    copied = reader.copied(reader.page.locator(".patch")).encode()
    subprocess.run(["git", "apply"], input=copied, cwd=tmp_path / "a", check=True)
    assert (tmp_path / "a" / "train.py").read_bytes() == b"".join(new)


def test_in_print_every_mark_shows_and_no_title_is_parted_from_its_chart(read, reports, printed):
    page = read(reports["format 1"]).page
    # Colours that nothing else has, for the marks. Words at both ends of each chart tell which sheet they fell on.
    page.add_style_tag(content=".track .failed { background: #f0f !important } .firing { background: #0ff !important }")
    count = page.evaluate("""() => [...document.querySelectorAll(".chart, .variant")]
      .filter(each => !each.closest("details")).map((each, index) => {
        each.querySelector(".y-label, .label").prepend(`begins${index} `);
        [...each.querySelectorAll("figcaption, .label")].at(-1).append(` ends${index}`);
      }).length""")
    sheets, colours = printed(page)
    assert {(255, 0, 255), (0, 255, 255)} <= colours
    begun, ended = ([set(re.findall(rf"{word}(\d+)", sheet)) for sheet in sheets] for word in ("begins", "ends"))
    assert (begun, sum(map(len, begun))) == (ended, count)
    titles = {" ".join(text.split()) for text in page.locator("h1, h2, h3, .device-name").all_text_contents()}
    assert [last for sheet in sheets if (last := " ".join(sheet.strip().splitlines()[-1].split())) in titles] == []
