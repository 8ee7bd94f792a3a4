import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bench_lib.report.escape import csv_text, markdown_text

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = st.text(alphabet="\\`*_[]()<>|~#+=-!&;@:/.1a \n", min_size=1).filter(str.strip)


@given(MARKUP, st.sampled_from(["{}", "| {} |\n| --- |"]))
def test_markdown_renders_as_the_text_itself(text, place):
    tokens = MARKDOWN.parse(place.format(markdown_text(text)))
    assert {token.tag for token in tokens} <= {"", "p", "table", "thead", "tr", "th"}
    (inline,) = (token for token in tokens if token.type == "inline")
    assert [child.type for child in inline.children] == ["text"]
    assert inline.children[0].content.replace("\u2060", "") == " ".join(text.split())


def test_a_plain_label_stays_readable():
    assert markdown_text("mock-gpt/torch[num_workers=2]") == r"mock-gpt/torch\[num_workers=2\]"


@pytest.mark.parametrize("link", ["@someone", "#12", "https://example.org", "www.example.org"])
def test_what_github_would_link_is_broken_up(link):
    assert link not in markdown_text(f"see {link} now")


@pytest.mark.parametrize("cell", ["=1+1", "+1", "-1+2", "@SUM(A1)", "  =1", "\tx"])
def test_a_formula_becomes_text(cell):
    assert csv_text(cell) == f"'{cell}"


def test_other_cells_are_untouched():
    assert csv_text("mock-gpt/torch[a=1]") == "mock-gpt/torch[a=1]"
