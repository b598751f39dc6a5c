import attrs
import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from hdsr_core import DataError, OptionError, analysis
from hdsr_core.analysis.supervised import assign_stratified_folds, permute_labels


def test_regress_distinguishes_informative_from_random_label(oscillator_model, oscillator_cohort):
    table = analysis.regress(oscillator_model, oscillator_cohort)
    assert list(table.index) == ["frequency", "random"]
    assert table.loc["frequency", "score"] > 0.9
    assert table.loc["frequency", "p"] == 0.01
    assert table.loc["random", "p"] > 0.05
    assert (table[["chance", "nuisance"]] < 0.05).all(axis=None)


def test_classify_separates_classes_with_chance_level_of_one_half(oscillator_model, oscillator_cohort):
    row = analysis.classify(oscillator_model, oscillator_cohort, permutations=19).loc["group"]
    assert (row["score"], row["p"], row["nuisance"]) == (1, 0.05, pytest.approx(0.5, abs=0.15))
    assert row["chance"] == pytest.approx(0.5, abs=0.12)


def test_labels_are_matched_by_name_from_index_or_id_column(oscillator_model, oscillator_cohort):
    labels = oscillator_cohort.labels[["frequency"]].iloc[3:]
    expected = analysis.regress(oscillator_model, labels)
    assert expected.loc["frequency", "subjects"] == 21
    reversed_labels = labels.iloc[::-1]
    for variant in (
        reversed_labels["frequency"],
        reversed_labels.reset_index(),
        reversed_labels.reset_index(names="Patient ID"),
    ):
        pd.testing.assert_frame_equal(analysis.regress(oscillator_model, variant), expected)


@pytest.mark.parametrize(
    ("corrupt_labels", "message"),
    [
        (lambda labels: labels["frequency"].to_numpy(), "has no names"),
        (lambda labels: labels.reset_index(drop=True), "no subject names"),
        (lambda labels: labels.set_axis(pd.Index(list(range(24)))), "leading zeros"),
        (lambda labels: pd.concat([labels, labels]), "several rows"),
        (lambda labels: labels.iloc[:4], "from 4 people"),
        (lambda labels: labels[["group"]], "no numeric label"),
    ],
)
def test_invalid_labels_raise_data_error(oscillator_model, oscillator_cohort, corrupt_labels, message):
    with pytest.raises(DataError, match=message):
        analysis.regress(oscillator_model, corrupt_labels(oscillator_cohort.labels))


def test_wrong_label_type_or_name_raises_data_error(oscillator_model, oscillator_cohort):
    with pytest.raises(DataError, match="use `classify`"):
        analysis.regress(oscillator_model, oscillator_cohort, "group")
    with pytest.raises(DataError, match="use `regress`"):
        analysis.classify(oscillator_model, oscillator_cohort, "frequency")
    with pytest.raises(DataError, match="did you mean 'frequency'"):
        analysis.regress(oscillator_model, oscillator_cohort, "frequensy")


@pytest.fixture
def repeated_visits(oscillator_model, model_editor):
    """(model, labels) of 8 people with 3 near-identical visits each. Adjacent people have dissimilar labels."""
    rng = np.random.default_rng(1)
    person = np.arange(24) // 3
    codes = (0.1 * person[:, None] + 1e-5 * rng.normal(size=(24, 3))).astype(np.float32)
    labels = {"patient": person, "score": (-1.1) ** person, "arm": np.array(["a", "b"])[person % 2]}
    return model_editor(oscillator_model, {"code": codes}), pd.DataFrame(labels, list(oscillator_model.subjects))


@pytest.mark.parametrize(
    ("predict_labels", "estimator"),
    [(analysis.regress, KNeighborsRegressor(1)), (analysis.classify, KNeighborsClassifier(1))],
)
def test_rows_of_one_person_stay_in_one_fold_by_default(repeated_visits, predict_labels, estimator):
    model, labels = repeated_visits
    options = {"estimator": estimator, "permutations": 1}
    grouped = predict_labels(model, labels, **options)
    ungrouped = predict_labels(model, labels.drop(columns="patient"), folds=24, **options)
    assert len(grouped) == 1
    assert grouped["people"].item() == 8
    assert ungrouped["people"].item() == 24
    assert grouped["score"].item() < 0.8
    assert ungrouped["score"].item() == 1


def test_person_column_is_detected_in_compound_names_or_required(repeated_visits, model_editor):
    model, labels = repeated_visits
    names = tuple(f"v{index % 3}/p{index // 3}" for index in range(24))

    def count_people(subject_columns, **options):
        renamed_model = model_editor(
            model, subjects=names, schema=attrs.evolve(model.fitted.schema, subject=subject_columns)
        )
        return analysis.regress(renamed_model, labels["score"].set_axis(names), **options)["people"].item()

    assert count_people(("visit", "participant")) == count_people(("a", "b"), person="b") == 8
    assert count_people(("a", "b"), person=False) == 24
    with pytest.raises(OptionError, match="one fold"):
        count_people(("a", "b"))


def test_permutation_keeps_labels_of_each_person_together():
    rng = np.random.default_rng(0)
    groups = np.array([0, 1, 2, 3, 0, 1, 2, 3, 3])
    for y in (groups * 10.0, groups * 10.0 + np.arange(9) / 10):
        permutations = [permute_labels(y, groups, rng) for _ in range(10)]
        assert all(len(set(permuted[groups == group] // 10)) == 1 for permuted in permutations for group in range(4))
        assert len({permuted[0] // 10 for permuted in permutations}) > 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("group_labels", "expected_fold_count"),
    [
        pytest.param([[0, 0]] * 10 + [[1]] * 5, 5, id="one class per person"),
        pytest.param([[0]] * 10 + [[1]] * 2, 5, id="class smaller than fold count"),
        pytest.param([[0, 0]] * 3 + [[1, 1]] * 3, 3, id="all classes smaller than fold count"),
        pytest.param([[0, 1]] * 5 + [[0, 0]] * 5 + [[1, 2]] * 2, 5, id="several classes per person"),
        pytest.param([[0, 1]] * 4, 4, id="several classes per person, all small"),
    ],
)
def test_stratified_folds_keep_groups_together_and_balance_classes(group_labels, expected_fold_count):
    y = np.concatenate(group_labels)
    groups = np.repeat(np.arange(len(group_labels)), [len(labels) for labels in group_labels])
    assignments = [assign_stratified_folds(y, groups, 5, seed) for seed in range(4)]
    for fold_indices in assignments:
        assert (pd.Series(fold_indices).groupby(groups).nunique() == 1).all()
        class_counts = pd.crosstab(fold_indices, y)
        assert len(class_counts) == expected_fold_count
        assert (class_counts.max() - class_counts.min() <= 1).all()
        assert (class_counts < class_counts.sum()).all(axis=None)  # every training set has every class
    np.testing.assert_array_equal(assign_stratified_folds(y, groups, 5, 0), assignments[0])
    assert len({tuple(fold_indices) for fold_indices in assignments}) > 1


def test_majority_classifier_scores_at_chance_level_on_imbalanced_classes(oscillator_model):
    labels = pd.Series(["a"] * 19 + ["b"] * 3 + ["c"] * 2, oscillator_model.subjects)
    table = analysis.classify(oscillator_model, labels, estimator=DummyClassifier(), permutations=1)
    assert table["score"].item() == pytest.approx(1 / 3)


def test_classify_accepts_label_that_varies_within_person(oscillator_model, oscillator_cohort):
    person = pd.Series(np.arange(24) // 2, oscillator_model.subjects)  # one slow and one fast series each
    row = analysis.classify(oscillator_model, oscillator_cohort, person=person, permutations=1).loc["group"]
    assert row["people"] == 12
    assert row["score"] == 1
