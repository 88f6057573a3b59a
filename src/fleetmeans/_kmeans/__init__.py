"""The K-Means estimators and functions, and serving their models."""

from fleetmeans._common import released

#: Old pickles name `KMeans` in this package, which was a module then. `released.find` returns the
#: public object of a name.
__getattr__ = released.find
