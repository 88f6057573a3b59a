import pandas as pd
import pytest
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.pipeline import make_pipeline

from fleetmeans import AgglomerativeClustering, KMeans, MiniBatchKMeans, hashed_names, top_terms

POSTS = [
    "the the the orbit moon",
    "the the the moon rocket",
    "the the the bat pitch",
    "the the the pitch run",
]


TOPICS = [["moon", "orbit", "rocket"], ["pitch", "bat", "run"]]


def test_top_terms_leave_out_the_words_common_to_all():
    vectorizer = TfidfVectorizer()
    X = vectorizer.fit_transform(POSTS)
    model = KMeans(2, init=X[[0, 2]]).fit(X)
    names = list(vectorizer.get_feature_names_out())
    assert names[model.cluster_centers_[0].argmax()] == "the"
    for terms in vectorizer, names, vectorizer.vocabulary_:
        assert top_terms(model, terms) == TOPICS
    assert top_terms(model, [None if name == "moon" else name for name in names], 1) == [
        ["orbit"],
        ["pitch"],
    ]
    for terms, cause in (
        (names[1:], "7 features, but there are 6"),
        (HashingVectorizer(), "no names"),
    ):
        with pytest.raises(ValueError, match=cause):
            top_terms(model, terms)


def test_hashed_columns_are_named_from_a_sample():
    hasher, counter = (
        HashingVectorizer(ngram_range=(1, 2)),
        TfidfVectorizer(ngram_range=(1, 2), use_idf=False),
    )
    found = []
    for X, terms in (
        (hasher.transform(POSTS), hashed_names(hasher, POSTS)),
        (counter.fit_transform(POSTS), counter),
    ):
        found.append(
            [set(some) - {"the"} for some in top_terms(KMeans(2, init=X[[0, 2]]).fit(X), terms)]
        )
    assert found[0] == found[1]
    assert {"moon", "orbit moon"} <= found[0][0]


def test_labels_from_elsewhere_get_words():
    X = (vectorizer := TfidfVectorizer()).fit_transform([*POSTS, "noise"])
    assert [set(some) - {"the"} for some in top_terms([0, 0, 2, 2, -1], vectorizer, X=X)] == [
        set(TOPICS[0]),
        set(),
        set(TOPICS[1]),
    ]
    tree = AgglomerativeClustering(3).fit([[0], [1], [10], [11], [50]])
    assert sorted(top_terms(tree, vectorizer, 1, X=X)) == [["moon"], ["noise"], ["pitch"]]
    for labels, options, cause in (
        ([0, 1], {"X": X}, "5 rows"),
        ([0, 1], {}, "term matrix"),
        (["a"], {}, "numbers"),
    ):
        with pytest.raises(ValueError, match=cause):
            top_terms(labels, vectorizer, **options)


@pytest.mark.parametrize(
    "steps",
    [
        [TfidfVectorizer()],
        [HashingVectorizer(), TfidfTransformer()],
        [TfidfVectorizer(), TruncatedSVD(2, random_state=0)],
    ],
    ids=["words", "hashed", "lsa"],
)
def test_a_pipeline_brings_its_names(steps):
    pipeline = make_pipeline(*steps, KMeans(2, n_init=5, random_state=0)).fit(POSTS)
    assert sorted(top_terms(pipeline, n_terms=1, texts=iter(POSTS))) == [["moon"], ["pitch"]]
    if len(steps) > 1:
        with pytest.raises(ValueError, match="texts"):
            top_terms(pipeline)


def test_a_streams_corpus_is_all_of_it_and_a_frame_brings_its_names():
    first, second = ([row] * 50 for row in ([4, 3, 0.05, 0.5], [4, 0.5, 3, 0]))
    frame = pd.DataFrame(first + second, columns=["the", "moon", "bat", "rare"])
    model = MiniBatchKMeans(2, init=frame[::50]).partial_fit(frame).partial_fit(frame[50:])
    assert (
        top_terms(model, n_terms=1)
        == top_terms(model.predict(frame), None, 1, X=frame)
        == [["moon"], ["bat"]]
    )
    assert top_terms([0, 0, 1, 1], TfidfVectorizer().fit(POSTS), 1, texts=POSTS) == [
        ["moon"],
        ["pitch"],
    ]


def test_names_may_be_a_series():
    assert top_terms([0, 1], pd.Series(["moon", "bat"]), X=[[1, 0], [0, 1]]) == [["moon"], ["bat"]]


def test_what_gives_no_words_is_refused_by_name():
    lsa = make_pipeline(words := TfidfVectorizer(), TruncatedSVD(2)).fit(POSTS)
    unlabeled = MiniBatchKMeans(2, compute_labels=False).fit(X := words.transform(POSTS))
    for model, terms, options, cause in (
        ([0, 0, 1, 1], lsa, {"texts": POSTS}, "TruncatedSVD are no terms"),
        ([0, 0, 1, 1], words, {"X": [X[:2], X[2:]]}, "chunks"),
        (unlabeled, words, {"X": X}, "no labels_"),
    ):
        with pytest.raises(ValueError, match=cause):
            top_terms(model, terms, **options)
