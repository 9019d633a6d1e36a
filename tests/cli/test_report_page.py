"""The report, in a real browser where there is one, and the demo that writes one."""

import html
import re
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin.cli import warmup
from nearkin.index import pca_prefilter, reranking

MARKUP = "<img src=x onerror=alert(1)><script>alert(1)</script>"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def awkward(run, tmp_path_factory):
    """Markup and long names in every place, and too many classes for a matrix."""
    folder, rng = tmp_path_factory.mktemp("awkward"), np.random.default_rng(0)
    codes = np.arange(120) % 20
    frame = pd.DataFrame(
        {
            MARKUP: codes + rng.normal(size=120),
            "long_" * 30: rng.choice([MARKUP, "{{ 7 * 7 }}"], 120),
            f"y{MARKUP}": [f"{code}{MARKUP}" for code in codes],
        }
    )
    frame.to_csv(folder / "<b>.csv", index=False)
    run(
        "fit",
        folder / "<b>.csv",
        "--target",
        f"y{MARKUP}",
        "--out",
        folder / "m",
        "--budget",
        0.001,
    )
    return folder / "m.html"


@pytest.fixture(scope="module")
def demo(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, run("demo", "--folder", folder)


@pytest.fixture
def pages(classifier, regressor, awkward, demo):
    return {
        "classes": classifier.page,
        "amounts": regressor.page,
        "awkward": awkward,
        "pictures": demo[0] / "nearkin-demo.html",
    }


def opened(browser, path, width=1280):
    page, events = browser.new_page(viewport={"width": width, "height": 800}), []
    page.set_default_timeout(600_000)  # Milliseconds: a busy machine is no failure.
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))  # Blocked requests show here.
    page.goto(path.as_uri())
    assert [event for event in events if not event.startswith("data:")] == [path.as_uri()]
    return page


@pytest.mark.parametrize("name", ["classes", "amounts", "awkward", "pictures"])
def test_the_page_is_offline_and_fits_a_laptop_and_a_phone(browser, pages, name):
    page = opened(browser, pages[name])
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        boxes = page.eval_on_selector_all(
            "svg text", "all => all.map(each => each.getBoundingClientRect().toJSON())"
        )
        assert boxes
        assert all(
            box["height"] >= 12 and box["left"] >= 0 and box["right"] <= width for box in boxes
        )
    assert page.locator("section").count() == 8
    assert page.locator("#map circle").count() >= 90


def test_cell_text_stays_text(browser, awkward):
    page = opened(browser, awkward)
    assert page.locator("script, img").count() == 0
    assert page.inner_text("h1") == f"Predicting y{MARKUP} in <b>.csv"
    assert MARKUP in page.inner_text("#map .legend")


def test_the_matrix_and_the_mistakes_agree_with_the_table(browser, classifier, birds):
    page, kinds = opened(browser, classifier.page), birds()["kind"]
    counts = np.array(page.locator(".matrix td[class]").all_inner_texts(), int).reshape(3, 3)
    assert counts.sum(axis=1).tolist() == kinds.value_counts().sort_index().tolist()
    score = np.mean(counts.diagonal() / counts.sum(axis=1))
    assert f"this model {score:.3f}" in classifier.outcome.words
    assert "=海鸥" in page.inner_text("#map .legend")
    mistakes = page.locator(".mistake summary").all_inner_texts()
    assert len(mistakes) == min(6, counts.sum() - counts.trace())
    for text in mistakes:
        line, truth, predicted = re.fullmatch(r"Line (\d+): (.*), predicted as (.*)", text).groups()
        assert kinds[int(line) - 2] == truth != predicted


def test_rows_of_pixels_show_as_pictures(browser, pages):
    page = opened(browser, pages["pictures"])
    sizes = page.evaluate("[...document.images].map(each => each.naturalWidth)")
    assert len(sizes) > 12
    assert set(sizes) == {8}


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_the_pages_python_builds_the_same_model(request, name, capsys):
    fitted, names = request.getfixturevalue(name), {}
    code = re.search("<pre.*?>(.*)</pre>", fitted.page.read_text(encoding="utf-8"), re.DOTALL)[1]
    exec(html.unescape(code), names)
    saved = nearkin.load(fitted.model)
    assert str(saved) in capsys.readouterr().out
    assert (names["model"].predict(names["X"]) == saved.predict(names["X"])).all()


def test_the_demo_gives_the_known_scores_and_names_its_files(demo):
    folder, outcome = demo
    for text in ("354 of 360 right", "agrees on 360 of 360", "pixels: 348 of 360 right"):
        assert text in outcome.words
    assert outcome.words.index("compiles") < outcome.words.index("Accuracy")
    assert len(files := list(folder.iterdir())) == 4
    assert all(str(file) in outcome.out for file in files)
    assert (folder / "nearkin-demo.png").read_bytes().startswith(b"\x89PNG")


def test_warmup_takes_each_kind_of_step(run, monkeypatch):
    steps = list(warmup._steps())
    monkeypatch.setattr(warmup, "_steps", lambda: [steps[0], steps[-1]])
    assert "are compiled" in run("warmup").out
    assert not list(Path().iterdir())


def test_warmup_reaches_the_steps_that_only_long_scans_take(monkeypatch):
    rounds, projections = Mock(wraps=reranking.tighten), Mock(wraps=pca_prefilter.bind)
    monkeypatch.setattr(reranking, "tighten", rounds)
    monkeypatch.setattr(pca_prefilter, "bind", projections)

    (step,) = (each for each in warmup._steps() if each.args[0].dtype == "uint8")
    step()

    assert rounds.called and projections.called
