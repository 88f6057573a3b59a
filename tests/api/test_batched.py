"""Many problems in one call, and the product quantizer on top of that."""

import numpy as np
import pytest

from fleetmeans import ProductQuantizer, k_means, k_means_batched, load, save
from tests import naive
from tests.samples import noise

#: A strided view, as the subspaces of some rows are.
PROBLEMS = noise(8000, 18).reshape(8000, 6, 3).swapaxes(0, 1)
WEIGHTS = noise(6, 8000) ** 2


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "options", [{}, {"init": "random", "n_init": 3}, {"metric": "cosine"}, {"max_iter": 2}]
)
def test_each_result_is_a_single_fits(options, dtype, threads):
    X, options = PROBLEMS.astype(dtype), options | {"random_state": 3, "return_n_iter": True}
    results = k_means_batched(X, 16, sample_weight=WEIGHTS, n_threads=threads, **options)
    for at, result in enumerate(zip(*results, strict=True)):
        np.testing.assert_equal(result, k_means(X[at], 16, sample_weight=WEIGHTS[at], **options))
    assert results[0].dtype == dtype


def test_starts_and_weights_are_for_each_problem_or_for_all():
    own = k_means_batched(PROBLEMS, 4, init=PROBLEMS[:, :4], sample_weight=WEIGHTS[0])[1]
    shared = k_means_batched(PROBLEMS, 4, init=PROBLEMS[0, :4])[1]
    assert np.array_equal(
        own[5], k_means(PROBLEMS[5], 4, init=PROBLEMS[5, :4], sample_weight=WEIGHTS[0])[1]
    )
    assert np.array_equal(shared[5], k_means(PROBLEMS[5], 4, init=PROBLEMS[0, :4])[1])


@pytest.mark.parametrize(
    ("X", "options", "cause"),
    [
        (PROBLEMS[0], {}, r"\(problems, rows, features\)"),
        ([noise(5, 2), noise(6, 2)], {}, "one shape"),
        (PROBLEMS, {"sample_weight": WEIGHTS[:2]}, "sample_weight has the shape"),
        (PROBLEMS, {"init": PROBLEMS[:2, :3]}, "init has the shape"),
        (PROBLEMS[:, :2], {}, "n_samples=2"),
        (PROBLEMS * np.array([1, 1, 1, 1, np.nan, 1])[:, None, None], {}, "Problem 4.*NaN"),
    ],
)
def test_bad_input_names_the_cause(X, options, cause):
    with pytest.raises(ValueError, match=cause):
        k_means_batched(X, 3, n_threads=2, **options)


@pytest.mark.parametrize(("k", "dtype"), [(16, np.uint8), (256, np.uint8), (257, np.uint16)])
def test_codes_are_the_nearest_centers_of_each_subspace(k, dtype, tmp_path):
    X = noise(900, 12)
    quantizer = ProductQuantizer(3, k, random_state=0).fit(X)
    codes = quantizer.transform(X)
    assert (codes.shape, codes.dtype) == ((900, 3), dtype)
    for part, book in enumerate(quantizer.codebooks_):
        naive.assert_nearest(X[:, 4 * part : 4 * part + 4], book, codes[:, part])
    assert ((quantizer.inverse_transform(codes) - X) ** 2).sum() == pytest.approx(
        quantizer.inertia_
    )
    save(quantizer, tmp_path / "model")
    assert np.array_equal(load(tmp_path / "model", ProductQuantizer).transform(X), codes)


def test_the_quantizer_refuses_what_does_not_fit():
    with pytest.raises(ValueError, match="does not divide"):
        ProductQuantizer(5, 4).fit(noise(50, 12))
    quantizer = ProductQuantizer(2, 4).fit(noise(50, 12))
    for codes, cause in (
        ([[0, 4]], "0 to 3"),
        ([[0, -1]], "0 to 3"),
        ([[0.0, 1]], "integers"),
        ([[0]], "shape"),
    ):
        with pytest.raises(ValueError, match=cause):
            quantizer.inverse_transform(codes)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_the_quantizers_few_iterations_do_as_well_as_many_plain_ones(init):
    X = noise(12_000, 4)
    plain = k_means(X, 64, init="random", n_init=1, max_iter=25, tol=0, random_state=0)[2]
    assert ProductQuantizer(1, 64, init=init, random_state=0).fit(X).inertia_ < 1.005 * plain


def test_a_quantizer_that_has_converged_ends_at_its_means():
    X, weights = noise(300, 2) * 1e37, np.arange(300) % 3
    quantizer = ProductQuantizer(1, 5, max_iter=300, tol=0, random_state=0)
    codes = quantizer.fit_transform(X.astype(np.float32), sample_weight=weights)[:, 0]
    np.testing.assert_allclose(quantizer.codebooks_[0], naive.means(X, codes, 5, weights), 1e-4)


def test_a_quantizer_gives_rare_far_rows_their_centers():
    X = np.exp(2 * noise(30_000, 2))
    assert (
        ProductQuantizer(1, random_state=0).fit(X).inertia_
        < 1.2 * k_means(X, 256, random_state=0)[2]
    )


def test_shapes_that_disagree_are_refused():
    quantizer = ProductQuantizer(2, 4).fit(X := noise(50, 4))
    quantizer.codebooks_ = quantizer.codebooks_[:, :, :1]
    with pytest.raises(ValueError, match="2 features, but the centers 1"):
        quantizer.transform(X)
    with pytest.raises(ValueError, match=r"not \(5, 0, 3\)"):
        k_means_batched(np.zeros((5, 0, 3)), 3)
