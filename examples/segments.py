"""From a Parquet file with gaps, text and dates to described segments, and next week's rows.

Needs pandas, pyarrow and matplotlib. The customers are made up.
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from fleetmeans import KMeans, choose_k, describe_clusters, plot


def write_customers(path, n, seed):
    """Write three kinds of customer, in turn, with one value in thirty missing."""
    rng = np.random.default_rng(seed)
    kind = np.arange(n) % 3
    usual = np.array(["app", "shop", "web"])[kind]
    table = pd.DataFrame(
        {
            "spend": rng.lognormal(np.array([3, 4.5, 6])[kind], 0.3).round(2),
            "visits": rng.poisson(np.array([25, 3, 10])[kind]),
            "channel": np.where(rng.random(n) < 0.8, usual, rng.permutation(usual)),
            "joined": np.datetime64("2024-06-01")
            - rng.normal(np.array([150, 2000, 900])[kind], 60).astype(int),
        },
        index=[f"c{seed}-{at}" for at in range(n)],
    )
    table.mask(rng.random(table.shape) < 1 / 30).to_parquet(path)


def in_days(dates):
    return (dates - pd.Timestamp(0)) / pd.Timedelta(days=1)


def scaled(function):
    return make_pipeline(
        FunctionTransformer(function), SimpleImputer(strategy="median"), StandardScaler()
    )


def main(history, next_week):
    customers = pd.read_parquet(history)
    features = make_column_transformer(
        (scaled(np.log1p), ["spend", "visits"]),
        (scaled(in_days), ["joined"]),
        (OneHotEncoder(handle_unknown="ignore"), ["channel"]),
    )
    sweep = choose_k(features.fit_transform(customers), range(2, 8), n_init=5, random_state=0)
    print(sweep.to_frame())

    model = KMeans(sweep.best_k, n_init=5, random_state=0)
    pipeline = make_pipeline(features, model).fit(customers)
    segments = pd.DataFrame(describe_clusters(pipeline, customers, n_typical=2))
    shown = ["size", "typical_rows", "spend_median", "channel", "channel_share", "joined_median"]
    print(segments[shown].round({"spend_median": 2, "channel_share": 2}).to_string())
    plot.profile(pipeline, customers)

    newcomers = pd.read_parquet(next_week)
    return segments, pd.Series(pipeline.predict(newcomers), newcomers.index)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        history = Path(scratch, "history.parquet")
        next_week = Path(scratch, "next_week.parquet")
        write_customers(history, 3000, seed=0)
        write_customers(next_week, 9, seed=1)
        _, new_labels = main(history, next_week)
        print(new_labels)
    plt.show()
