"""The search for a mixture, without the rows that would bend it. The tests are those of `EmpiricalBayes`."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from linmeta.backends.linear import Backend
from linmeta.core.arrays import Array
from linmeta.data.rows import rows_of
from linmeta.linear.bayes import outliers
from linmeta.linear.bayes.directions import Pooled
from linmeta.linear.bayes.likelihood import Likelihood, Point
from linmeta.linear.bayes.runs import Runs
from linmeta.linear.bayes.sample import Sample
from linmeta.linear.mixture.likelihood import Mixture, Pool
from linmeta.linear.mixture.pruning import roughly


def screened_search(sample: Sample, search: Callable[[Pool], Mixture]) -> tuple[Mixture, float]:
    """The mixture of the rows that it does not contradict, and the level that was taken from their y."""
    backend = sample.runs.backend
    left_out = outliers.spikes(Pooled(sample))
    for screening in range(1, outliers.SCREENINGS + 1):
        # An outlier spoils the level of y too, so the other rows start afresh.
        others = Sample.of(_without(backend, left_out), sample.coordinates) if len(left_out) else sample
        mixture = search(replace(Pool.of(others), passes=sample.passes))
        if screening == outliers.SCREENINGS or not len(suspects := _suspect_rows(mixture, others)):
            break
        left_out = outliers.with_more(left_out, suspects)
    level = others.runs.level
    if not len(left_out):
        return mixture, level
    centred = backend.with_targets(backend.tasks.targets - level)
    harmful = _contradicted(mixture, others, centred).repeat(backend.sizes)[left_out]
    if not harmful.all():
        pool = replace(mixture.pool, backend=_without(centred, left_out[harmful]))
        mixture = roughly(Mixture(pool, mixture.components, mixture.tied))
    return mixture, level


def _without(backend: Backend, rows: Array) -> Backend:
    return backend.on_rows(np.delete(np.arange(backend.sizes.sum()), rows)) if len(rows) else backend


def _components(mixture: Mixture, sample: Sample) -> Iterator[tuple[Array, Point]]:
    """Each component's most probable tasks, and its model as a random-effects fit to them alone."""
    assignments = mixture.probabilities.argmax(axis=0)
    for k, component in enumerate(mixture.components):
        members = np.flatnonzero((assignments == k) & (mixture.pool.backend.sizes > 0))
        if len(members):
            runs = Runs(mixture.pool.part(members).backend, 0.0, compress=False)
            yield members, Likelihood(sample.on(runs)).at(component.model, component.variance)


def _suspect_rows(mixture: Mixture, sample: Sample) -> Array:
    """The rows that stand out in their own component, and have a say in it."""
    backend = mixture.pool.backend
    found = [np.empty(0, np.int64)]
    for members, point in _components(mixture, sample):
        suspects = outliers.suspect_rows(point)
        has_others = 0 < len(suspects) < point.sample.rows
        if has_others and not outliers.had_no_say(point, sample.on(point.sample.runs.without(suspects))):
            found.append(rows_of(backend.starts[members], backend.sizes[members])[0][suspects])
    return np.sort(np.concatenate(found))


def _contradicted(mixture: Mixture, sample: Sample, all_rows: Backend) -> Array:
    """A mask of the tasks that lost rows, and with them lie far from every component."""
    likelihood = Likelihood(sample.on(Runs(all_rows, 0.0, compress=False)))
    far = mixture.pool.backend.sizes < all_rows.sizes
    for _, point in _components(mixture, sample):
        far[far] = outliers.contradicted(point, likelihood, far)
    return far
