from itertools import product

import numpy as np
import pytest

import outlierbox as ob
from tests.support.commands import run_prune, run_prune_json

PHONE_VIEWPORT = {"width": 390, "height": 700}
NAMES = ["C3", "Cz", "C4"]
HANDS = np.array(["left", "right"])[np.arange(400) % 2]
X = np.random.default_rng(0).lognormal(size=(400, 3))
X[5, 1] = 1e4
X[9, 1:] = 2e4

# Returns the kept percentage, the shell command and the Python call at each step of the slider.
READ_SLIDER_STEPS = """slider => Array.from({length: +slider.max + 1}, (_, index) => {
    slider.value = index;
    slider.dispatchEvent(new Event("input"));
    return ["kept-percent", "shell-command", "python-call"]
        .map(id => document.getElementById(id).textContent);
})"""


@pytest.fixture
def page(browser):
    """An offline tab that must log no error and request no other file."""
    tab = browser.new_page(offline=True)
    problems = []
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("console", lambda message: problems.append(message.text))
    tab.on(
        "request", lambda request: request.is_navigation_request() or problems.append(request.url)
    )
    yield tab
    tab.close()
    assert problems == []


@pytest.fixture
def open_report(page, tmp_path):
    def open_page(verdict, **options):
        ob.Report(verdict, **options).save(tmp_path / "page.html")
        page.goto((tmp_path / "page.html").as_uri())

    return open_page


def read_table(page, section):
    rows = page.locator(f"{section} tr:has(td):visible").all()
    return [[text for text in row.locator("td").all_inner_texts() if text] for row in rows]


def test_page_lists_discards_with_reasons(page, open_report):
    verdict = ob.prune(X, "modzscore:100", names=NAMES, labels=HANDS)
    open_report(verdict)
    reasons = verdict.explain()

    assert page.inner_text("#kept .big") == "99.5%"
    assert read_table(page, "#kept") == [
        ["left", "100.0%", "200 of 200"],
        ["right", "99.0%", "198 of 200"],
    ]
    assert read_table(page, "#worst-columns") == [["Cz", "2", "1"], ["C4", "1", "0"]]
    assert read_table(page, "#discarded") == [
        ["5", "right", reasons[5]],
        ["9", "right", reasons[9]],
    ]
    page.fill("#discarded input", "c4")
    assert read_table(page, "#discarded") == [["9", "right", reasons[9]]]


def test_slider_moves_limits(page, open_report):
    open_report(ob.prune(X, names=NAMES))
    assert page.inner_text("#shell-command").endswith("--rule quantile:0.01,0.99")
    assert page.locator("path.alternative-limits").first.get_attribute("d") == ""

    page.press("#slider input", "ArrowLeft")

    assert page.inner_text("#shell-command").endswith("--rule quantile:0.015,0.985")
    current_box = page.locator("path.limits").first.bounding_box()
    alternative_box = page.locator(".alternative-limits[d]").first.bounding_box()
    assert 0 < alternative_box["width"] < current_box["width"]
    low, high = ob.prune(X, "quantile:0.015,0.985").bounds.range()
    assert (
        page.inner_text("#column-0 .alternative-range")
        == f"would keep {low[0]:.3g} to {high[0]:.3g}"
    )


def test_slider_can_be_dragged(page, open_report):
    open_report(ob.prune(X))
    page.hover(".curve .selected", force=True)

    page.mouse.down()
    page.hover(".curve i >> nth=1", force=True)
    page.mouse.up()

    assert page.inner_text("#shell-command").endswith("quantile:0.1,0.9")


def test_command_can_be_copied_by_keyboard(page, open_report):
    open_report(ob.prune(X, names=NAMES, labels=HANDS))
    page.focus("#slider input")

    for key in "Tab", "Enter":
        page.keyboard.press(key)

    page.press("#discarded input", "Control+v")
    assert page.input_value("#discarded input") == page.inner_text("#shell-command")


def test_timeline_can_be_read_by_keyboard(page, open_report):
    values = np.arange(90.0)[:, None]
    values[30] = np.nan
    open_report(ob.prune(values, "auto"), times=np.linspace(0, 180, 90))
    assert page.inner_text("#timeline [role=status]") == "Discarded 1 of 1 from 60.0 s"

    page.press("#timeline input", "ArrowRight")

    assert page.inner_text("#timeline [role=status]") == "Discarded 0 of 1 from 62.0 s"
    assert page.locator(".ticks span").all_inner_texts() == ["0", "50", "100", "150"]


@pytest.fixture
def wide_report(open_report):
    """Row 8 fails in ten columns, most of all in the last; 20 and 21 in CPz; row 28 in Pz."""
    names = [*(f"E{number}" for number in range(20)), "CPz", "Pz", "Oz"]
    values = np.random.default_rng(0).uniform(-1, 1, (60, len(names)))
    values[8, :10] = np.arange(80, 90)
    values[20:22, 20] = 88
    values[28, 21] = 18
    open_report(ob.prune(values, "modzscore:10", names=names))


def test_row_filter_prefers_exact_matches(page, wide_report):
    for query, expected_rows in {
        "pz": ["28"],
        "8": ["8"],
        "E0": ["8"],
        "CP": ["20", "21"],
        "Oz": [],
    }.items():
        page.fill("#discarded input", query)
        assert [row[0] for row in read_table(page, "#discarded")] == expected_rows
    assert page.inner_text("#discarded [role=status]").startswith("None of the 4")


def test_expanded_reasons_are_sorted_by_severity(page, open_report):
    values = np.tile(np.linspace(-1, 1, 50)[:, None], 10)
    values[8] = np.arange(80, 90)
    open_report(ob.prune(values, "modzscore"))

    page.click("#discarded summary")

    reasons = page.locator("#discarded span:visible").all_inner_texts()
    assert [text.split()[1] for text in reasons] == list("9876543210")


def test_histograms_can_be_found_by_name(page, wide_report):
    page.fill("#columns input", "oz")
    assert page.locator("figure:visible h3").all_inner_texts() == ["Oz"]

    page.click("#worst-columns a")
    assert page.inner_text("figure:focus h3") == "CPz"

    page.click("#columns button")
    assert page.locator("figure:visible").count() == 23


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_contrast_is_sufficient(page, open_report, scheme):
    page.emulate_media(color_scheme=scheme)
    open_report(ob.prune(X))

    def compute_luminance(name):
        code = page.evaluate(f"getComputedStyle(document.body).getPropertyValue('--{name}')")
        digits = code[1:] if len(code) == 7 else "".join(2 * digit for digit in code[1:])
        rgb = np.array(list(bytes.fromhex(digits))) / 255
        return ((rgb + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05

    for text, background in product(
        ["discarded", "kept", "good", "muted"], ["page", "card", "warning"]
    ):
        assert abs(np.log(compute_luminance(text) / compute_luminance(background))) > np.log(4.5), (
            text,
            background,
        )


def test_slider_steps_match_python_calls(page, open_report):
    rules = "quantile:0,0.95 zscore:none,2,C3=3 iqr auto keep mahalanobis quantile+zscore amplitude"
    for rule in rules.split():
        open_report(
            ob.prune(X, rule, names=NAMES, labels=HANDS, per_class=rule != "auto", exempt=["C4"])
        )

        steps = page.eval_on_selector("#slider input", READ_SLIDER_STEPS)

        assert len({call for *_, call in steps}) == len(steps) > 10
        kept_fractions = [
            eval(call, {"ob": ob, "X": X, "y": HANDS}).keep.mean() for *_, call in steps
        ]
        assert [percent for percent, *_ in steps] == [
            f"{fraction:.1%}" for fraction in kept_fractions
        ]
        assert kept_fractions == sorted(kept_fractions) or "+" in rule


def test_slider_steps_match_shell_commands(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = tmp_path / "my table.csv"
    report = tmp_path / "page.html"
    rows = [f"{a},{b},{c},{hand}" for (a, b, c), hand in zip(X, HANDS, strict=True)]
    table.write_text("\n".join(["C3,Cz,C4,hand", *rows]), encoding="utf-8")
    arguments = ["--label", "hand", "--per-class", "--exempt", "C4", "--report", str(report)]
    run_prune([table, *arguments])
    page.goto(report.as_uri())

    for percent, command, _ in page.eval_on_selector("#slider input", READ_SLIDER_STEPS)[::4]:
        assert [command.count(option) for option in ("--per-class", "--exempt", " -o ")] == [
            1,
            1,
            1,
        ]
        result = run_prune_json(command.removeprefix("outlierbox prune "))
        assert percent == f"{result['kept'] / result['received']:.1%}"


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("6", "Row 6 was kept."),
        ("row 4000", "There is no row 4000; the last is 3999."),
        ("3995", "Row 3995 was discarded; --discarded gives the reason."),
        ("class 1", "1000 of the 1000 listed rows match “class 1”."),
    ],
)
def test_lookup_answers_for_unlisted_rows(page, open_report, query, answer):
    values = np.ones((4000, 1))
    values[1::2] = np.nan
    open_report(ob.prune(values, labels=np.arange(4000) % 2))

    page.fill("#discarded input", query)

    assert page.inner_text("#discarded [role=status]") == answer


def test_vertical_swipe_scrolls_and_tap_moves_slider(browser):
    with browser.new_page(has_touch=True, is_mobile=True, viewport=PHONE_VIEWPORT) as phone:
        phone.set_content(ob.Report(ob.prune(X)).html)
        phone.locator(".curve").scroll_into_view_if_needed()
        area = phone.locator(".curve").bounding_box()
        point = {"x": area["x"] + 5, "y": area["y"] + 60}
        initial_value = phone.input_value("#slider input")

        phone.touchscreen.tap(**point)
        tapped_value = phone.input_value("#slider input")
        session = phone.context.new_cdp_session(phone)
        for event_type, offset in ("touchStart", 0), ("touchMove", 30), ("touchMove", 60):
            touch = {"x": point["x"] + 200, "y": point["y"] - offset}
            session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": [touch]})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

        assert phone.input_value("#slider input") == tapped_value != initial_value


@pytest.mark.parametrize(
    ("rule", "options"),
    [("mislabelled+auto", {}), ("auto", {"groups": np.arange(400) // 8, "whole_groups": True})],
)
def test_slider_steps_ascend(page, open_report, rule, options):
    open_report(ob.prune(X, rule, labels=HANDS, **options))

    steps = page.eval_on_selector("#slider input", READ_SLIDER_STEPS)

    percents = [float(percent.rstrip("%")) for percent, *_ in steps]
    assert len(percents) > 5
    assert percents == sorted(percents)


def test_page_shows_selection_and_repairs(page, open_report):
    verdict = ob.prune(X, "cv:repair", names=NAMES, labels=HANDS)
    open_report(verdict)
    page.click("text=The largest changes")

    assert verdict.bounds.selections[0].reason in page.inner_text(".selection")
    assert page.inner_text("#repaired .big") == str(len(verdict.repaired))
    assert read_table(page, "#repaired")[0][::2] == ["9", "2e+04"]


def test_epochs_report_offers_python_only(page, open_report):
    open_report(ob.prune(np.random.default_rng(0).normal(size=(40, 3, 50)), "amplitude"))

    assert page.inner_text("#python-call") == "ob.prune(epochs, 'amplitude:3')"
    assert page.locator("#shell-command").count() == 0


def test_names_and_labels_are_escaped(page, open_report):
    markup = "</script><img src=x onerror=alert(1)>\"'{{7*7}}"
    names = [markup, f"µ{markup}", "C4"]
    labels = np.where(HANDS == "left", markup, "右")
    open_report(
        ob.prune(X, names=names, labels=labels, exempt=names[1]), title=markup, command=markup
    )

    assert page.locator("img").count() == 0
    assert page.title() == page.inner_text("h1") == markup
    assert markup in page.locator("h3").all_inner_texts()
    assert page.inner_text("#shell-command").startswith(markup)
    assert [row[0] for row in read_table(page, "#kept")] == [markup, "右"]


def test_short_class_name_is_not_wrapped(page, open_report):
    page.set_viewport_size({"width": 1100, "height": 700})
    open_report(ob.prune(X, labels=np.where(HANDS == "left", "nontarget", "target")))
    count_lines = """cells => cells.map(cell => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        return range.getClientRects().length;
    })"""
    assert set(page.locator("td:text-is('nontarget')").evaluate_all(count_lines)) == {1}


def test_narrow_viewport_has_no_horizontal_scroll(page, open_report):
    page.set_viewport_size({"width": 340, "height": 700})
    names = [name * 40 for name in NAMES]
    open_report(
        ob.prune(X, names=names, labels=np.strings.multiply(HANDS, 30)), times=np.arange(400)
    )

    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_notebook_reports_are_independent(page):
    views = [ob.Report(ob.prune(X, rule))._repr_html_() for rule in ("zscore", "iqr")]
    page.set_content("".join(views))
    first, second = (frame.content_frame for frame in page.locator("iframe").all())

    first.locator("#slider input").fill("0")

    assert first.locator("#shell-command").inner_text().endswith("zscore:1")
    assert second.locator("#shell-command").inner_text().endswith("iqr:1.5")
    first.locator("#worst-columns a").first.click()
    assert first.locator("figure:focus").count() == 1
