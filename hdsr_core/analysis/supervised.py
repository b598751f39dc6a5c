"""Cross-validated prediction of labels from features, with a permutation test and a summary-statistic baseline."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import balanced_accuracy_score, r2_score
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from hdsr_core.analysis.labels import align_labels, resolve_person_ids
from hdsr_core.analysis.nuisance import RIDGE_PENALTIES, compute_nuisance_statistics
from hdsr_core.analysis.validation import MAX_SEED, is_single_name
from hdsr_core.errors import DataError
from hdsr_core.estimator import Estimator
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.formatting import suggest_name
from hdsr_core.utils.validation import validate_integer

MIN_PERSON_COUNT = 5

CrossValidator = Callable[[FloatArray, NDArray[Any], IntArray, int, int], FloatArray]
"""Maps (x, targets of shape (subjects, columns), groups, fold_count, seed) to the test score of each column."""


def regress(
    model: Estimator,
    labels: Any,
    names: Any = None,
    *,
    person: Any = None,
    estimator: Any = None,
    folds: int = 5,
    permutations: int = 99,
    seed: int = 0,
) -> pd.DataFrame:
    """Cross-validate the prediction of numeric labels from the features. A person's subjects stay in one fold.

    Args:
        model: A fitted estimator.
        labels: A Cohort, DataFrame or Series, matched by subject name. A subject without a value is excluded.
        names: One label or several; by default all that are numeric and not constant.
        person: The person of each subject, if a person has several: the name of a label or of a subject column, or a
            Series. By default a column with a name such as "patient". False if each subject is a different person.
        estimator: A scikit-learn regressor; by default ridge regression. Its inputs are standardised.
        folds: The number of folds, which is limited to the number of people.
        permutations: The number of permutations of each label between people.
        seed: The seed of the folds and the permutations.

    Returns:
        One row per label: `score`, the R² of the pooled test predictions; `chance`, the median score of the
        permutations; `p`, the fraction of permutations, including the identity, that score at least as high;
        `nuisance`, the score from the subjects' means, standard deviations and lengths alone; and the number of
        `subjects` and `people`.
    """
    table = align_labels(model, labels)
    person_ids, person_column = resolve_person_ids(model, table, person)
    default_names = [name for name in table.select_dtypes(["number", "bool"]) if name != person_column]
    label_names = _select_label_names(table, names, default_names, "numeric")
    for name in label_names:
        if not pd.api.types.is_numeric_dtype(table[name]) or np.isinf(table[name].astype(float)).any():
            raise DataError(
                f"The label {name!r} has non-numeric or infinite values.", fix="correct them, or use `classify`."
            )
    cross_validate = functools.partial(_cross_validate_regression, estimator)
    targets = table[label_names].astype(float)
    return _run_permutation_tests(model, targets, person_ids, cross_validate, folds, permutations, seed)


def classify(
    model: Estimator,
    labels: Any,
    names: Any = None,
    *,
    person: Any = None,
    estimator: Any = None,
    folds: int = 5,
    permutations: int = 99,
    seed: int = 0,
) -> pd.DataFrame:
    """Cross-validate the prediction of categorical labels from the features, in stratified folds.

    Args:
        model: Like `labels`, `person`, `permutations` and `seed`, as for `regress`.
        names: One label or several; by default the only one, or all that are neither numeric nor constant.
        estimator: A scikit-learn classifier; by default logistic regression. Its inputs are standardised.
        folds: The number of folds, which is limited to the number of people and to the size of the largest class.

    Returns:
        The table of `regress`. The score is the balanced accuracy, the mean recall over classes, so that always
        predicting the largest class scores at chance level.
    """
    table = align_labels(model, labels)
    person_ids, person_column = resolve_person_ids(model, table, person)
    categorical = table if table.shape[1] == 1 else table.select_dtypes(exclude="number")
    default_names = [name for name in categorical if name != person_column]
    label_names = _select_label_names(table, names, default_names, "categorical")
    class_indices = pd.DataFrame({name: pd.factorize(table[name])[0] for name in label_names}, table.index)
    for name in label_names:
        person_counts = pd.Series(person_ids, table.index).groupby(table[name], observed=True).nunique()
        if len(person_counts) and person_counts.min() < 2:
            raise DataError(
                f"Only one person has {name!r} = {person_counts.idxmin()!r}, but each class needs at least 2.",
                fix="merge rare classes or set them to NaN; for a continuous label, use `regress`.",
            )
    cross_validate = functools.partial(_cross_validate_classification, estimator)
    targets = class_indices.where(class_indices >= 0)
    return _run_permutation_tests(model, targets, person_ids, cross_validate, folds, permutations, seed)


def _select_label_names(table: pd.DataFrame, names: Any, default_names: list[Any], label_type: str) -> list[str]:
    """Return `names` as a list without duplicates or, if it is None, the non-constant `default_names`."""
    if names is None:
        names = [name for name in default_names if table[name].nunique() > 1]
    label_names = list(dict.fromkeys(map(str, [names] if is_single_name(names) else names)))
    if not label_names:
        raise DataError(
            f"There is no {label_type} label that varies.",
            fix=f"pass one as `names`: {suggest_name('', table.columns)}",
        )
    for name in label_names:
        if name not in table:
            raise DataError(f"There is no label {name!r}.", fix=suggest_name(name, table.columns))
    return label_names


def _run_permutation_tests(
    model: Estimator,
    targets: pd.DataFrame,
    person_ids: IntArray,
    cross_validate: CrossValidator,
    fold_count: int,
    permutation_count: int,
    seed: int,
) -> pd.DataFrame:
    """Return the table of `regress` for `targets`, (subjects, labels), in which NaN is a missing label."""
    fold_count = validate_integer("folds", fold_count, 2, 10_000)
    seed = validate_integer("seed", seed, 0, MAX_SEED)
    permutation_count = validate_integer("permutations", permutation_count, 1, 100_000)
    features = model.features.to_numpy()
    nuisance_statistics = compute_nuisance_statistics(model)["all"]
    records = []
    for name in targets:
        is_labeled = targets[name].notna().to_numpy()
        if (person_ids[is_labeled] < 0).any():
            subject = targets.index[is_labeled & (person_ids < 0)][0]
            raise DataError(
                f"The person of subject {subject!r} is missing.",
                fix=f"fill it in, or set that subject's {name!r} to NaN.",
            )
        y = targets[name].to_numpy()[is_labeled]
        groups = pd.factorize(person_ids[is_labeled])[0]
        person_count = len(set(groups))
        if person_count < MIN_PERSON_COUNT or np.ptp(y) == 0:
            raise DataError(
                f"The label {name!r} has {len(set(y))} distinct values, from {person_count} people.",
                fix=f"cross-validation needs a label that varies, and at least {MIN_PERSON_COUNT} people; `person` "
                "assigns subjects to people.",
            )
        rng = np.random.default_rng(seed)
        permuted_targets = np.stack([y, *(permute_labels(y, groups, rng) for _ in range(permutation_count))], 1)
        label_fold_count = min(fold_count, person_count)
        with threadpool_limits(1):  # on problems this small, synchronisation costs more than threads gain
            scores = cross_validate(features[is_labeled], permuted_targets, groups, label_fold_count, seed)
            nuisance_scores = cross_validate(
                nuisance_statistics[is_labeled], y[:, None], groups, label_fold_count, seed
            )
        p_value = (scores >= scores[0] - 1e-12).mean()
        records.append((scores[0], np.median(scores[1:]), p_value, nuisance_scores[0], len(y), person_count))
    columns = ["score", "chance", "p", "nuisance", "subjects", "people"]
    return pd.DataFrame(records, targets.columns.rename("label"), columns)


def permute_labels(y: FloatArray, groups: IntArray, rng: np.random.Generator) -> FloatArray:
    """Return `y`, (subjects,), permuted between `groups` (numbered from 0), since a group's rows are not independent.

    If `y` varies within a group, each group's values move as a shuffled block to a group of the same size.
    """
    group_labels = _get_group_labels(y, groups)
    if group_labels is not None:
        return np.asarray(rng.permutation(group_labels)[groups])
    group_sizes = np.bincount(groups)
    source_indices = np.lexsort((rng.random(len(y)), rng.permutation(len(group_sizes))[groups], group_sizes[groups]))
    permuted = np.empty_like(y)
    permuted[np.lexsort((groups, group_sizes[groups]))] = y[source_indices]
    return permuted


def _get_group_labels(y: NDArray[Any], groups: IntArray) -> NDArray[Any] | None:
    """Return the label of each group, (groups,), or None if `y` varies within any group."""
    group_labels = np.empty(groups.max() + 1, y.dtype)
    group_labels[groups] = y
    return group_labels if (group_labels[groups] == y).all() else None


def _predict_out_of_fold(estimator: Any, x: FloatArray, y: NDArray[Any], fold_indices: IntArray) -> NDArray[Any]:
    """Return each row's prediction from the other folds. If their `y` is constant, that value is the prediction."""
    predictions = np.empty_like(y)
    for fold_index in np.unique(fold_indices):
        is_test = fold_indices == fold_index
        if np.ptp(y[~is_test]) == 0:
            predictions[is_test] = y[~is_test].flat[0]
            continue
        scaler = StandardScaler().fit(x[~is_test])
        fitted = clone(estimator).fit(scaler.transform(x[~is_test]), y[~is_test])
        predictions[is_test] = fitted.predict(scaler.transform(x[is_test])).reshape(y[is_test].shape)
    return predictions


def _assign_folds(splitter: Any, y: NDArray[Any], groups: IntArray | None = None) -> IntArray:
    """Return the index of each row's test fold, (rows,), under a scikit-learn `splitter`."""
    fold_indices = np.empty(len(y), np.int64)
    for fold_index, (_, test_indices) in enumerate(splitter.split(y, y, groups)):
        fold_indices[test_indices] = fold_index
    return fold_indices


def _cross_validate_regression(
    estimator: Any, x: FloatArray, targets: FloatArray, groups: IntArray, fold_count: int, seed: int
) -> FloatArray:
    """Return the R² of each column of `targets`; see `CrossValidator`."""
    fold_indices = _assign_folds(GroupKFold(fold_count, shuffle=True, random_state=seed), targets, groups)
    if estimator is None:  # one factorisation per fold serves all permutations
        predictions = _predict_out_of_fold(RidgeCV(RIDGE_PENALTIES, alpha_per_target=True), x, targets, fold_indices)
    else:
        predictions = np.stack([_predict_out_of_fold(estimator, x, y, fold_indices) for y in targets.T], 1)
    return np.asarray(r2_score(targets, predictions, multioutput="raw_values"))


def _cross_validate_classification(
    estimator: Any, x: FloatArray, targets: FloatArray, groups: IntArray, fold_count: int, seed: int
) -> FloatArray:
    """Return the balanced accuracy of each column of `targets`, in folds of its own; see `CrossValidator`."""
    estimator = LogisticRegression(class_weight="balanced", max_iter=300) if estimator is None else estimator
    scores = []
    for y in targets.T.astype(np.int64):
        fold_indices = assign_stratified_folds(y, groups, fold_count, seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            predictions = _predict_out_of_fold(estimator, x, y, fold_indices)
        scores.append(balanced_accuracy_score(y, predictions))
    return np.array(scores)


def assign_stratified_folds(y: IntArray, groups: IntArray, fold_count: int, seed: int) -> IntArray:
    """Return the index of each row's test fold, (subjects,), stratified by `y` and with each group in one fold.

    If each group has one class, `StratifiedKFold` splits the groups. It is vectorised, whereas `StratifiedGroupKFold`
    loops over groups and folds in Python, and this function is called once per permutation. Both reject a
    `fold_count` above the size of the largest class, so it is limited to that size. `StratifiedGroupKFold` is
    greedy, and balances the classes only approximately.
    """
    group_labels = _get_group_labels(y, groups)
    max_class_size = int(np.bincount(y if group_labels is None else group_labels).max())
    options = {"n_splits": min(fold_count, max_class_size), "shuffle": True, "random_state": seed}
    with warnings.catch_warnings():
        # A test fold may lack a class, because the predictions of all folds are pooled before they are scored.
        warnings.filterwarnings("ignore", "The least populated class", UserWarning)
        if group_labels is None:
            return _assign_folds(StratifiedGroupKFold(**options), y, groups)
        return _assign_folds(StratifiedKFold(**options), group_labels)[groups]
