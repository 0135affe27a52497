import pytest

pytest.importorskip("imblearn")

import numpy as np
import pandas as pd
from imblearn.pipeline import Pipeline
from sklearn import config_context
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import outlierbox as ob
from outlierbox.adapters.sklearn import OutlierBox, OutlierRepair

GROUPS = np.arange(300) // 10
Y = GROUPS % 2
X = np.random.default_rng(0).normal(size=(300, 3)) + 3 * Y[:, None]


def test_default_estimator_passes_check_estimator():
    checks = check_estimator(OutlierBox(), on_skip=None)

    assert "check_outliers_train" in {check["check_name"] for check in checks}


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("rule", ["quantile", "zscore:2,none", "keep:0.9+mahalanobis:2"])
def test_predictions_match_prune(rule, per_class):
    verdict = ob.prune(X, rule, labels=Y, per_class=per_class)
    new_rows = np.vstack([X, X * 1.5, [[np.nan, 0, 0], [0, np.inf, 0]]])
    box = OutlierBox(rule, per_class)

    assert np.array_equal(box.fit_predict(X, Y) == 1, verdict.keep)
    assert np.array_equal(box.predict(new_rows) == 1, verdict.bounds.check(new_rows).keep)
    assert np.array_equal(box.decision_function(new_rows) >= 0, box.predict(new_rows) == 1)


@pytest.mark.parametrize("rule", ["quantile", "mahalanobis"])
@pytest.mark.parametrize("unit", [1, 1e-12])
def test_scores_decrease_with_distance_in_any_unit(rule, unit):
    rows = np.array([[1.5, 1.5, value] for value in (1.5, 4, 10, 100, np.nan)])

    scores = OutlierBox(rule).fit(X * unit).score_samples(rows * unit)

    assert (np.diff(scores) < 0).all()
    np.testing.assert_allclose(scores, OutlierBox(rule).fit(X).score_samples(rows))


def test_fit_resample_keeps_data_frame_index():
    frame = pd.DataFrame(X, columns=["C3", "Cz", "C4"], index=np.arange(300) + 1000)
    box = OutlierBox("zscore:9,Cz=1")

    kept, labels = box.fit_resample(frame, pd.Series(Y, frame.index))

    keep = ob.prune(frame, "zscore:9,Cz=1").keep
    assert not keep.all()
    assert kept.equals(frame[keep])
    assert labels.index.equals(kept.index)
    assert np.array_equal(box.sample_indices_, np.flatnonzero(keep))


@pytest.mark.parametrize("target", [X[:, 0], np.arange(300)], ids=["real", "integer"])
def test_regression_target_is_not_used_as_labels(target):
    contaminated = X.copy()
    contaminated[7] = 1e6

    assert OutlierBox("auto").fit_predict(contaminated, target)[7] == -1


def test_grid_search_prunes_only_training_folds():
    contaminated = X.copy()
    contaminated[::37] = np.random.default_rng(1).normal(size=contaminated[::37].shape) * 1e4
    pipeline = Pipeline([("box", OutlierBox()), ("lda", LinearDiscriminantAnalysis())])
    grid = {"box__rule": ["quantile:0,1", "auto+mislabelled"]}

    search = GridSearchCV(pipeline, grid, cv=GroupKFold(3), error_score="raise")
    search.fit(contaminated, Y, groups=GROUPS, box__groups=GROUPS)

    assert search.best_params_ == {"box__rule": "auto+mislabelled"}
    assert search.best_score_ > 0.95
    assert len(search.predict(contaminated)) == len(contaminated)


def test_epochs_are_pruned_before_csp():
    from mne.decoding import CSP

    epochs = np.random.default_rng(0).normal(size=(80, 4, 100))
    labels = np.arange(80) % 2
    epochs[labels == 1, 0] *= 1.3
    epochs[6, 2, 50] = 400
    steps = [("box", OutlierBox("amplitude")), ("csp", CSP(2))]
    pipeline = Pipeline([*steps, ("lda", LinearDiscriminantAnalysis())]).fit(epochs, labels)

    box = pipeline["box"]
    assert np.flatnonzero(box.predict(epochs) == -1).tolist() == [6]
    assert box.decision_function(epochs).argmin() == 6
    assert pipeline.score(epochs, labels) > 0.85


def test_metadata_routing_passes_groups():
    contaminated = X.copy()
    contaminated[7] = 1e6
    box = OutlierBox("auto", whole_groups=True)
    pipeline = Pipeline([("box", box), ("lda", LinearDiscriminantAnalysis())])

    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, {}, cv=GroupKFold(3), error_score="raise")
        search.fit(contaminated, Y, groups=GROUPS)

    assert search.best_estimator_["box"].sample_indices_[0] == 10


def test_repair_passes_check_estimator():
    checks = check_estimator(OutlierRepair(), on_skip=None)

    assert "check_transformer_general" in {check["check_name"] for check in checks}


def test_repair_transforms_test_rows_in_a_weighted_pipeline():
    pipeline = make_pipeline(OutlierRepair(), LogisticRegression())
    pipeline.fit(X, Y, logisticregression__sample_weight=1.0 + Y)

    assert pipeline.predict([[3, 3, -1e4], [0, 0, 0]]).shape == (2,)
    expected = ob.prune(X, "repair", labels=Y).bounds.transform(X * 5)
    np.testing.assert_array_equal(pipeline[0].transform(X * 5), expected)
    assert abs(expected).max() < abs(X * 5).max() / 2


@pytest.mark.parametrize(
    ("estimator", "advice"),
    [(OutlierBox("auto+repair"), "use OutlierRepair"), (OutlierRepair("auto"), "use OutlierBox")],
)
def test_estimator_refuses_the_other_estimators_rule(estimator, advice):
    with pytest.raises(ValueError, match=advice):
        estimator.fit(X, Y)


def test_cv_selects_only_among_the_candidates_that_the_estimator_can_apply():
    box = OutlierBox("cv")
    kept, _ = box.fit_resample(X, Y)

    np.testing.assert_array_equal(kept, X[box.sample_indices_])
    assert box.bounds_.rule == "cv:none,auto"
    assert OutlierRepair("cv").fit(X, Y).bounds_.rule == "cv:none,repair"


@pytest.mark.parametrize("rule", ["zscore", ob.ZScore(), ob.Mahalanobis()])
def test_grid_search_varies_a_parameter_of_the_rule(rule):
    pipeline = Pipeline([("box", OutlierBox(rule)), ("lda", LinearDiscriminantAnalysis())])
    search = GridSearchCV(pipeline, {"box__rule__threshold": [1.5]}, cv=2, error_score="raise")

    assert search.fit(X, Y).best_estimator_["box"].bounds_.rule.endswith(":1.5")
    assert pipeline["box"].rule is rule
    with pytest.raises(ValueError, match="no parameter 'size'"):
        pipeline.set_params(box__rule__size=1)


@pytest.fixture
def mne_epochs():
    import mne

    data = np.random.default_rng(0).normal(0, 10e-6, (60, 4, 50))
    data[6, 0, 20] = 400e-6
    data[9, 2, 20] = 400e-6
    info = mne.create_info(["Fpz", "Cz", "Pz", "STI"], 100, ["eeg", "eeg", "eeg", "stim"])
    info["bads"] = ["Pz"]
    return mne.EpochsArray(data, info, verbose="error")


def test_mne_epochs_are_pruned_by_the_amplitude_of_good_channels(mne_epochs):
    box = OutlierBox()
    kept, _ = box.fit_resample(mne_epochs, np.arange(60) % 2)

    assert kept.selection.tolist() == [index for index in range(60) if index != 6]
    assert kept.ch_names == mne_epochs.ch_names
    assert len(mne_epochs) == 60
    assert box.predict([mne_epochs[5], mne_epochs[6]]).tolist() == [1, -1]


def test_saved_bounds_check_mne_epochs_and_give_the_unit(mne_epochs):
    bounds = ob.Bounds.from_json(
        OutlierBox("amplitude:peak=140e-6").fit(mne_epochs).bounds_.to_json()
    )

    assert bounds.check(mne_epochs).explain() == {6: "Fpz: 400 µV > 140 µV"}
    with pytest.raises(ValueError, match="lack the channels Cz"):
        bounds.check(mne_epochs.drop_channels("Cz"))


def test_repair_reports_no_discards_if_cv_cannot_cross_validate():
    X = np.random.default_rng(0).standard_t(1, (200, 3))
    with pytest.warns(ob.PruningWarning, match="repairs no row.*no labels"):
        transformer = OutlierRepair("cv").fit(X)
    assert transformer.summary_.kept == len(X)
    np.testing.assert_array_equal(transformer.transform(X), X)
