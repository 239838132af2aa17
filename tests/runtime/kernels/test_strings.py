import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.runtime.single_node import assert_agrees, assert_refused, generators, run, strings

texts = st.lists(st.text("ab ,", max_size=6), min_size=1, max_size=4).map(lambda listed: strings(*listed))


@given(texts, st.sampled_from([None, ",", "a,"]), st.sampled_from([None, 1, 2]))
def test_string_split(x, delimiter, maxsplit):
    assert_agrees("StringSplit", 20, x, outputs=2, delimiter=delimiter, maxsplit=maxsplit)


@given(texts)
def test_string_concat(x):
    assert_agrees("StringConcat", 20, x, x[:, None])
    assert_agrees("StringConcat", 20, x[0, ...], x[-1, ...])


def test_case_changes_letter_by_letter():
    y = run(
        "StringNormalizer", 10, strings("Straße", "ÉTÉ", "x"), case_change_action="UPPER", stopwords=["été"]
    )
    assert y.tolist() == ["STRAßE", "X"]


@pytest.mark.parametrize("pattern", [r"\w+", r"\p{Greek}+", "[[:alpha:]]+", r"\d+$", "(a+)+b"])
def test_regular_expressions_are_re2(pattern):
    assert_agrees("RegexFullMatch", 20, strings("abc", "λόγος", "12\n", "٣", "a" * 50), pattern=pattern)


def test_a_pattern_that_re2_lacks_is_refused():
    assert_refused("not valid RE2", "RegexFullMatch", 20, strings("aa"), pattern=r"(a)\1")


@given(
    generators,
    st.sampled_from(["TF", "IDF", "TFIDF"]),
    st.integers(1, 3),
    st.integers(0, 2),
    st.sampled_from([(9,), (2, 9)]),
)
def test_tf_idf(rng, mode, shortest, skips, shape):
    assert_agrees(
        "TfIdfVectorizer",
        9,
        rng.integers(3, size=shape),
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=3,
        max_skip_count=skips,
        pool_int64s=[0, 2, 0, 1, 2, 2, 0, 1, 2],
        ngram_counts=[0, 2, 6],
        ngram_indexes=rng.permutation(5).tolist(),
        weights=rng.random(5).tolist(),
    )


def test_image_decoder():
    image, stream = pytest.importorskip("PIL.Image"), io.BytesIO()
    image.new("RGBA", (3, 2), (10, 20, 30, 255)).save(stream, "PNG")
    encoded = np.frombuffer(stream.getvalue(), np.uint8)
    assert run("ImageDecoder", 20, encoded, pixel_format="BGR").tolist() == [[[30, 20, 10]] * 3] * 2
    assert run("ImageDecoder", 20, encoded[:20]).shape == (0, 0, 3)
