"""Small screens, the keyboard and contrast."""

import pytest

from onnxdiff.findings import Area
from tests.diff.small_models import text
from tests.render.browser import ENTER, ESCAPE, RIGHT, SHIFT, TAB
from tests.render.page.layered import layered_report, mapped
from tests.render.samples import finding, rendered, report

PHONE = 390


def test_everything_fits_a_phone_and_can_be_read(page):
    page.open(layered_report(), width=PHONE)
    assert page.run("return innerWidth") == PHONE
    assert page.run("return document.documentElement.scrollWidth") <= PHONE
    assert min(page.each("svg text", "e.getBoundingClientRect().height")) >= 9
    for left, right in page.each(
        ".meter", "[e.getBoundingClientRect().left, e.getBoundingClientRect().right]"
    ):
        assert 0 < left < right - 100 < PHONE - 100
    assert max(page.each(".bars a, .row .name", "e.getBoundingClientRect().height")) < 25

    page.click("#culprits a", "/head/Neg")
    assert page.is_in_sight(page.find("#panel .title", "/head/Neg"))
    assert page.run("const e = document.getElementById('panel'); return e.scrollWidth <= e.clientWidth")
    page.click("#panel .close")
    assert not page.texts("#panel")


def test_the_matrix_keeps_its_names_on_a_phone(page):
    rules = [f"schema-something-{index}-changed" for index in range(12)]
    findings = (finding(area=Area.SCHEMA, where="Relu-14", rule=rule) for rule in rules)
    page.open(report(*findings), "at=operators", width=PHONE)
    assert (
        page.run("const e = document.querySelector('.scrolls'); e.scrollLeft = 2000; return e.scrollLeft")
        > 300
    )
    assert page.is_in_sight(page.find(".matrix tbody th a", "Relu"))


def test_a_finger_need_not_hit_a_dot(chromium):
    chromium.open(layered_report(), "at=errors")
    box = chromium.each("#errors .marked circle", "e.getBoundingClientRect().toJSON()")[-1]
    touch = {"x": box["x"] + box["width"] / 2, "y": box["y"] - 10}
    for kind, points in (("touchStart", [touch]), ("touchEnd", [])):
        chromium.session.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    chromium.wait(lambda: chromium.texts("#errors .dot[aria-current]"))
    assert chromium.text("#errors .dot[aria-current]").startswith(chromium.text("#panel .title"))


@pytest.mark.parametrize("width", [None, PHONE])
def test_the_bar_hides_no_heading_and_nothing_that_has_the_focus(page, width):
    page.open(layered_report(), width=width)
    for section in ("Map", "Regions"):
        page.click("#bar a", section)
        assert page.is_in_sight(page.find(f"#{section.lower()} h2"))
    for _ in range(10):
        page.press(SHIFT + TAB)
        assert page.is_in_sight(page.session.switch_to.active_element)


def test_the_keyboard_goes_to_the_panel_and_returns(page):
    def focused():
        return page.run("return document.activeElement.textContent")

    page.open(layered_report(), "at=errors")
    page.press(TAB, RIGHT, RIGHT)
    assert focused().startswith("/encoder/layer.0/Add")
    page.press(ENTER)
    assert page.session.switch_to.active_element.get_attribute("id") == "panel"
    assert page.text("#panel .title") == "/encoder/layer.0/Add"
    page.find("#panel .sides a", "/encoder/layer.1/Add").send_keys(ENTER)
    assert page.session.switch_to.active_element.get_attribute("id") == "panel"
    page.run("scrollTo(0, 0)")
    page.press(ESCAPE)
    assert focused().startswith("/encoder/layer.0/Add")
    assert page.is_in_sight(page.session.switch_to.active_element)

    page.press("/", "alpha")
    assert page.text("#shown").startswith("3 of")
    page.find("label", "graph").find_element("css selector", "input").send_keys(" ")
    assert page.text("#shown").startswith("0 of")
    page.press(" ")
    assert page.text("#shown").startswith("3 of")


def test_a_path_of_right_to_left_words_still_runs_from_its_root(chromium):
    outer, inner = "\u05d0\u05d1", "\u05d2\u05d3"
    model = text(f'["/{outer}.0/{inner}/Abs"] y = Abs(x)')
    chromium.open(mapped(model, model))
    for selector in ("#panel .title bdi", "#panel .box tspan"):
        (first, left), (second, right) = chromium.each(
            selector, "[e.textContent, e.getBoundingClientRect().left]"
        )
        assert (first, second) == (outer, inner)
        assert left < right


def luminance(colour):
    channels = [int(part) / 255 for part in colour[colour.index("(") + 1 : -1].split(",")[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_both_colour_schemes_have_the_contrast_of_wcag_aa(chromium, scheme):
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    chromium.session.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
    cells = "".join(f'<a class="heat-{heat}">0</a>' for heat in range(6))
    badges = "".join(f'<b class="{level}">0</b>' for level in ("breaking", "warning", "info", "cosmetic"))
    samples = f'<div class="row"><span class="cells">{cells}</span></div>{badges}<mark>0</mark>'
    chromium.open(rendered(layered_report(), "html").replace("<footer>", f"<footer>{samples}"))
    colours = "[getComputedStyle(e).color, getComputedStyle(e).backgroundColor]"
    pairs = chromium.each("body, footer :is(a, b, mark), .key.added, .scrolls thead th", colours)
    assert (luminance(pairs[0][0]) > luminance(pairs[0][1])) == (scheme == "dark")
    for pair in pairs:
        dark, light = sorted(map(luminance, pair))
        assert (light + 0.05) / (dark + 0.05) >= 4.5, pair
