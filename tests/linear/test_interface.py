"""Input forms, the scikit-learn conventions, and bad input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import r2_score

import linmeta as lm

ALL = [lm.AltMinGD, lm.AltMinGDS, lm.AltMin, lm.BMGD, lm.MoM, lm.MoM2, lm.VarPro, lm.EmpiricalBayes]
DATA = lm.LinearProblem(5, 2, 30, 24, 0.1).sample(0)
X, Y = DATA.X, DATA.y
FRAME, LABELS = pd.DataFrame(X.reshape(-1, 5), columns=list("abcde")), np.repeat(np.arange(30), 24)


@pytest.mark.parametrize("kind", ALL)
def test_the_three_forms_give_one_fit(kind, device):
    estimator, order = kind(2, device=device), np.random.default_rng(0).permutation(720)
    stack, listed = clone(estimator).fit(X, Y), clone(estimator).fit(list(X), list(Y))
    rows, names = FRAME.iloc[order], pd.Series([f"task {i:02}" for i in LABELS[order]])
    shuffled = clone(estimator).fit(rows, pd.Series(Y.ravel()[order]), tasks=names)
    np.testing.assert_array_equal(listed.coef_, stack.coef_)
    np.testing.assert_allclose(shuffled.coef_, stack.coef_, atol=1e-8)
    expected = np.einsum("tmd,td->tm", X, stack.coef_) + np.reshape(getattr(stack, "intercept_", 0), (-1, 1))
    np.testing.assert_allclose(stack.predict(X), expected, atol=1e-12)
    np.testing.assert_allclose(listed.predict(list(X)), expected, atol=1e-12)
    np.testing.assert_allclose(shuffled.predict(rows[:50], tasks=names[:50]), expected.ravel()[order[:50]], atol=1e-7)
    assert stack.score(X, Y) == pytest.approx(r2_score(Y.ravel(), expected.ravel()))
    np.testing.assert_allclose(stack.transform(X), X @ stack.basis_)
    assert shuffled.tasks_.tolist() == sorted(set(names))


@pytest.mark.parametrize(
    "label",
    [
        float,
        lambda i: -i,
        lambda i: (i // 5, str(i)),
        lambda i: pd.Timestamp(2020, 1, i + 1),
        lambda i: i if i % 2 else f"={i}",
    ],
)
@pytest.mark.parametrize("holder", [list, pd.Series, lambda values: pd.Series(values, dtype="category")])
def test_any_label_type(label, holder):
    tasks = holder([label(i) for i in LABELS.tolist()])
    predicted = lm.VarPro(2).fit(FRAME, Y.ravel(), tasks=tasks).predict(FRAME[30:80], tasks=tasks[30:80])
    np.testing.assert_allclose(predicted, lm.VarPro(2).fit(X, Y).predict(X).ravel()[30:80], atol=1e-8)


@pytest.mark.parametrize(
    "hold",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        lambda a: a.astype("uint8"),
        lambda a: a.astype(">f8"),
        lambda a: a.astype(object),
        lambda a: a.astype("float16"),
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
        np.ma.array,
    ],
)
def test_any_dtype_or_layout(hold):
    whole, targets = np.round(20 * X + 120), np.round(20 * Y + 120)
    fit = lm.MoM2(2).fit(hold(whole), hold(targets))
    np.testing.assert_array_equal(fit.coef_, lm.MoM2(2).fit(whole, targets).coef_)


@pytest.mark.parametrize("kind", ALL)
def test_adapt_leaves_the_fit_and_its_pickle_alone(kind, device):
    fit, new = kind(2, device=device).fit(X, Y), lm.LinearProblem(5, 2, 3, 30).sample(1, basis=DATA.basis)
    before = fit.coef_.copy()
    adapted = pickle.loads(pickle.dumps(fit)).adapt(new.X, new.y)
    np.testing.assert_allclose(adapted.coef_, new.coef, atol=0.5 if "MoM" in kind.__name__ else 0.05)
    np.testing.assert_allclose(
        fit.adapt(new.X[1], new.y[1]).predict(X[0]), adapted.predict(X[:1], tasks=[1])[0], atol=1e-12
    )
    np.testing.assert_array_equal(fit.coef_, before)
    assert clone(fit).get_params() == fit.get_params()
    assert fit.fit(X[:20], Y[:20]).coef_.shape == (20, 5)


def spoiled(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((spoiled(X, (7, 3, 2), np.nan), Y), r"column 2 of task 7 \(its row 3\)"),
        ((X, spoiled(Y, (4, 0), np.inf)), "y has NaN or infinity in task 4"),
        ((FRAME.assign(c=FRAME["c"].mask(FRAME.index == 30)), Y.ravel(), LABELS[::-1]), r"'c' of task 28 \(row 30"),
        ((X, Y[:, 1:]), r"y has shape \(30, 23\)"),
        (([X[0], X[1][:, :4]], [Y[0], Y[1]]), "task 1 has shape"),
        (([X[0], X[1]], [Y[0], Y[1][:5]]), "Task 1 has 24 rows"),
        ((FRAME, Y.reshape(-1, 2), LABELS), "1-D y"),
        ((FRAME.assign(b="high"), Y.ravel(), LABELS), "Column 'b' of X holds text"),
        ((FRAME, Y.ravel()), "tasks="),
        ((FRAME, Y.ravel(), LABELS[1:]), "one label for each row"),
        ((FRAME, Y.ravel(), np.where(LABELS == 3, np.nan, LABELS)), "missing label"),
        ((X, None), "y is missing"),
        ((X * 0, Y), "X is all zero"),
        ((X, Y * 0), "y is all zero"),
        ((X * 1e200, Y), "rescale"),
        ((X[:, :2], Y[:, :2]), "No task has more than rank = 2 rows"),
        ((X[..., [0] * 5], Y), "span only 1"),
    ],
)
def test_bad_data_is_named_and_loses_no_fit(arguments, cause, device):
    fit = lm.VarPro(2, device=device).fit(X, Y)
    with pytest.raises(ValueError, match=cause):
        fit.fit(*arguments)
    assert fit.score(X, Y) > 0.95


@pytest.mark.parametrize(
    "bad",
    [
        {"rank": 0},
        {"rank": 6},
        {"rank": None},
        {"rank": 1.5},
        {"init": "zeros"},
        {"init": np.ones((5, 2))},
        {"step": -1},
        {"max_iter": 0},
        {"tol": np.nan},
        {"whiten": "no"},
        {"device": "tpu"},
        {"n_threads": 0},
        {"n_batches": 3},
    ],
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        lm.AltMinGD(**{"rank": 2} | bad).fit(X, Y)


def test_bad_predictions_are_named(device):
    with pytest.raises(NotFittedError):
        lm.MoM(2).predict(X)
    fit = lm.MoM(2, device=device).fit(FRAME, Y.ravel(), tasks=LABELS)
    for arguments, cause in (
        ((FRAME, LABELS + 1), "Task 30 is unknown"),
        ((FRAME.rename(columns={"a": "z"}), LABELS), r"missing \['a'\], unexpected \['z'\]"),
        ((FRAME[list("bacde")], LABELS), "order"),
        ((X[:4],), "4 task"),
        ((X[..., :4],), "4 features"),
        ((spoiled(X, (1, 1, 1), np.inf),), "task 1"),
    ):
        with pytest.raises(ValueError, match=cause):
            fit.predict(*arguments)
    with pytest.raises(ValueError, match="NaN"):
        fit.adapt(spoiled(X, (1, 1, 1), np.nan), Y)


@pytest.mark.parametrize("estimator", [lm.AltMinGD(2), lm.AltMinGDS(2), lm.BMGD(2), lm.AltMinGD(2, split=True)])
@pytest.mark.parametrize("step", [0.1, 1e6])
def test_divergence_names_the_step(estimator, step, device):
    with pytest.raises(lm.DivergenceError, match=r"diverged .* step=(0.1|1e\+06)"):
        clone(estimator).set_params(step=step, device=device).fit(X, Y)


@pytest.mark.parametrize("split", [False, True])
def test_selection_that_keeps_nothing_says_so(split):
    data = lm.LinearProblem(12, 10, 6, 20).sample(0)
    with pytest.raises(ValueError, match=r"kept no task.*more samples"):
        lm.AltMinGDS(10, split=split).fit(data.X, data.y)


@pytest.mark.parametrize("kind", [lm.AltMinGD, lm.AltMin, lm.BMGD, lm.VarPro, lm.EmpiricalBayes])
def test_running_out_of_iterations_warns(kind):
    with pytest.warns(ConvergenceWarning, match="2 iterations"):
        fit = kind(2, max_iter=2).fit(X, Y)
    assert (fit.converged_, fit.n_iter_) == (False, 2)
