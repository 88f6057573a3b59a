"""Groups of patients in the Pima diabetes data. Needs pandas.

python examples/patients.py diabetes.csv
"""

import sys

import pandas as pd
from sklearn.preprocessing import StandardScaler

from fleetmeans import choose_k, describe_clusters

MEASURES = ["Glucose", "BMI", "Age", "BloodPressure"]


def main(path):
    patients = pd.read_csv(path)
    X = StandardScaler().fit_transform(patients[MEASURES])
    sweep = choose_k(X, range(2, 7), n_init=10, random_state=0)
    print(sweep)
    model = sweep.models[2]
    groups = pd.DataFrame(describe_clusters(model, X, features=patients[[*MEASURES, "Outcome"]]))
    print(groups.round(2).to_string(index=False))
    return sweep, pd.crosstab(model.labels_, patients["Outcome"])


if __name__ == "__main__":
    main(sys.argv[1])
