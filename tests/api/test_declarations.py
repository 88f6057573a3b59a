"""Each estimator declares all its parameters and all that it learns, and the rest follows."""

import ast
import inspect
import pickle
from typing import get_args

import pandas as pd
import pytest

import fleetmeans
from fleetmeans._common.estimator import Estimator
from fleetmeans._common.fitted import file_entries, fitted_fields
from fleetmeans._common.parameters import BOOLEAN, rules_of
from fleetmeans._storage.storage import Storable
from tests.samples import noise

X = pd.DataFrame(noise(300, 4).round(1), columns=list("abcd"))
PUBLIC = [getattr(fleetmeans, name) for name in fleetmeans.__all__]
KINDS = [kind for kind in PUBLIC if inspect.isclass(kind) and issubclass(kind, Estimator)]


def fitted(kind):
    model = kind(n_clusters=3) if "n_clusters" in kind._rules else kind()
    return model.fit(X)


@pytest.mark.parametrize("kind", KINDS)
def test_every_parameter_has_a_rule_and_is_stored_under_its_name(kind):
    names = list(inspect.signature(kind).parameters)
    assert list(kind._rules) == names
    arguments = {name: object() for name in names}
    assert vars(kind(**arguments)) == arguments


def test_a_parameter_without_a_rule_stops_the_class_from_being_defined():
    with pytest.raises(TypeError, match=r"without a rule: \['novel'\]"):

        class Novel(Estimator):
            def __init__(self, n_clusters=2, novel=1): ...

            _rules = rules_of(__init__)


def test_a_rule_under_a_mistyped_name_is_refused():
    with pytest.raises(TypeError, match=r"without a parameter: \['n_inits'\]"):
        rules_of(lambda self, n_init: None, n_inits=BOOLEAN)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_sets_only_what_is_declared(kind):
    model = fitted(kind)
    learned = vars(model).keys() - kind._rules.keys()
    assert learned <= fitted_fields(kind).keys()
    assert vars(pickle.loads(pickle.dumps(model))).keys() == vars(model).keys()


def test_an_undeclared_result_is_refused():
    with pytest.raises(AttributeError, match="lables_"):
        fleetmeans.KMeans()._keep(lables_=None)


@pytest.mark.parametrize("kind", [fleetmeans.MiniBatchKMeans, fleetmeans.HierarchicalKMeans])
def test_a_refit_leaves_nothing_of_the_fit_before(kind):
    refitted = fitted(kind).set_params(compute_labels=False).fit(X.to_numpy())
    fresh = kind(3, compute_labels=False).fit(X.to_numpy())
    assert vars(refitted).keys() == vars(fresh).keys()


@pytest.mark.parametrize("kind", get_args(Storable))
def test_a_file_has_every_parameter_and_all_that_was_learned(kind, tmp_path):
    model = fitted(kind)
    fleetmeans.save(model, tmp_path / "model")
    loaded = fleetmeans.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()


COMMON = "inertia n_iter n_features feature_names"
KMEANS = f"{COMMON} labels centers exact_centers running_sums sparse_input history"
MODES = f"{COMMON} labels modes means categorical kinds gamma costs"
#: The names in the state of a file of version 1.
ENTRIES = {
    "KMeans": KMEANS,
    "MiniBatchKMeans": f"{KMEANS} n_steps tally random_state",
    "BisectingKMeans": f"{KMEANS} tree",
    "HierarchicalKMeans": KMEANS,
    "KMeansConstrained": KMEANS,
    "KMedoids": f"{COMMON} labels centers medoids",
    "KModes": MODES,
    "KPrototypes": MODES,
    "ProductQuantizer": f"{COMMON} codebooks",
}


@pytest.mark.parametrize("kind", get_args(Storable))
def test_the_declarations_give_the_format_of_the_file(kind):
    assert sorted(file_entries(kind)) == sorted(ENTRIES[kind.__name__].split())


@pytest.mark.parametrize("function", [fleetmeans.k_means, fleetmeans.k_means_batched])
def test_a_function_hands_all_its_options_to_kmeans(function):
    own = {"X", "sample_weight", "return_n_iter"}
    options = inspect.signature(function).parameters.keys() - own
    assert options <= fleetmeans.KMeans._rules.keys()
    for name in options:
        with pytest.raises(ValueError, match=f"'{name}' parameter of KMeans"):
            function([[[0.0], [1.0]]], **{"n_clusters": 1, name: -1.5})


def test_type_checkers_see_the_names_that_the_package_has():
    imported = {
        name.asname: node.module.removeprefix("fleetmeans.")
        for node in ast.walk(ast.parse(inspect.getsource(fleetmeans)))
        if isinstance(node, ast.ImportFrom)
        for name in node.names
        if name.asname
    }
    assert imported == fleetmeans._PUBLIC
