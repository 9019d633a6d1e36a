from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from nearkin import KNNClassifier, KNNRegressor


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def explained(text):
    X = pd.DataFrame({text: [0.0, 1.0], "b": [2.0, 4.0]})
    return KNNClassifier(2).fit(X, [text, "plain"]).explain(X)


@pytest.mark.parametrize("text", ["<script>x</script>", '"><img src=x>', "&lt;", "$5 to $9", "{0}"])
def test_text_stays_text_in_a_notebook(text):
    page = Page(explained(text)._repr_html_())

    assert text in page.text
    assert not page.tags & {"script", "img"}


@pytest.mark.parametrize("text", ["\x1b[2J", "two\nlines", "a\rb", "\u202eevil", "\x9b31m"])
def test_control_characters_are_spelled_out_in_a_terminal(text):
    lines = str(explained(text)).split("\n")

    assert all(line.isprintable() for line in lines)
    assert text.encode("unicode_escape").decode() in lines[1]


@pytest.mark.parametrize("text", ["[bold]x[/bold]", "[/]", ":smile:", "a\\[b]"])
def test_markup_stays_text_in_a_terminal(text, monkeypatch):
    plain = str(explained(text))
    for name, value in {"FORCE_COLOR": "1", "COLUMNS": "20", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)

    assert text in plain.split("\n")[2]
    assert str(explained(text)) == plain


def test_wide_characters_keep_the_columns_aligned():
    table = str(explained("花瓣长度")[0]).splitlines()[1:6]

    assert len({len(line.encode("gb18030")) for line in table}) == 1  # Two bytes, two cells.


def test_ten_neighbours_and_a_line_for_the_rest_give_the_prediction():
    X = np.arange(1.0, 26)[:, None]
    (explanation,) = KNNRegressor(25, weights="distance").fit(X, X[:, 0] ** 2).explain([[0]])

    lines = str(explanation).replace("15 more", "rest").splitlines()[3:-1]

    names, targets, weights = zip(*(line.split()[:3] for line in lines), strict=True)
    assert names == (*map(str, range(10)), "rest")
    total = np.array(targets, float) @ [float(weight[:-1]) / 100 for weight in weights]
    assert total == pytest.approx(explanation.prediction, rel=0.01)


def test_the_rest_have_no_mean_target_if_their_weights_cancel():
    X, y = np.arange(12.0)[:, None], [10] * 11 + [30]
    (plain,) = KNNRegressor(12).fit(X, y).explain([[0]])
    weights = np.array([0.10001] * 10 + [0.05, -0.0501])

    text = str(replace(plain, weights=weights))

    assert "2 more (mixed) 0.0%" in " ".join(text.split())
    assert "The 2 more add -1.003 to the prediction." in text


@pytest.mark.parametrize("width", [60, 100])
def test_a_wide_table_shows_the_columns_that_matter_within_the_width(width):
    X = np.random.default_rng(0).normal(size=(20, 50))
    query = X[:1] + 100 * (np.arange(50) == 37)

    lines = KNNRegressor().fit(X, X[:, 0]).explain(query)[0].text(width).splitlines()

    assert max(map(len, lines)) <= width
    assert lines[1].split()[4] == "[37]"
    assert lines[-1].startswith("Not shown: 4")


def test_rows_can_go_by_other_names():
    text = explained("a")[0].text(row_names=lambda row: row + 2, row_title="line")

    assert [line.split()[0] for line in text.splitlines()[1:5]] == ["line", "query", "2", "3"]
