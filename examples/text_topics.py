"""From raw posts to named clusters, and new sentences assigned. Needs NLTK and matplotlib."""

import re

import matplotlib.pyplot as plt
from nltk.stem import PorterStemmer
from sklearn.datasets import fetch_20newsgroups
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer

import fleetmeans
from fleetmeans import plot

GROUPS = ["sci.space", "comp.graphics", "rec.sport.baseball"]
SENTENCES = [
    "The shuttle will launch a probe into lunar orbit.",
    "Which program converts image files between graphics formats?",
    "The pitcher gave up three runs and the team lost the game.",
]
stem = PorterStemmer().stem


def tokenize(text):
    words = re.findall("[a-z]{3,}", text.lower())
    return [stem(word) for word in words if word not in ENGLISH_STOP_WORDS]


def main(posts):
    vectorizer = TfidfVectorizer(
        tokenizer=tokenize, token_pattern=None, min_df=3, max_df=0.5, sublinear_tf=True
    )
    X = vectorizer.fit_transform(posts)
    sweep = fleetmeans.choose_k(X, range(1, 9), metric="cosine", n_init=10, random_state=0)
    print(sweep)

    model = sweep.models[3]
    topics = fleetmeans.top_terms(model, vectorizer, n_terms=8)
    for cluster, words in enumerate(topics):
        print(f"{(model.labels_ == cluster).sum():4} posts:", *words)
    assigned = model.predict(vectorizer.transform(SENTENCES))
    for sentence, cluster in zip(SENTENCES, assigned, strict=True):
        print(f"{topics[cluster][0]:>8} <- {sentence}")

    _, axes = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
    sweep.plot(axes[0])
    plot.silhouettes(X, model.labels_, axes[1], metric="cosine")
    plot.clusters(model, X, axes[2], names=[" ".join(words[:2]) for words in topics])
    return model, topics, assigned


if __name__ == "__main__":
    main(fetch_20newsgroups(subset="train", categories=GROUPS, shuffle=False).data)
    plt.show()
