"""The timings of gpu.py. Every timed call ends with a result on the host, so the device has finished its work."""

from functools import partial

import numpy as np
from gpu_peers import peers_on_gpu
from timing import best_time

import linmeta as lm
from linmeta.backends.choose import open_backend
from linmeta.core.arrays import to_host

SHAPES = [(100, 5, 25), (1000, 10, 50)]  # d, r and m: the paper's, and a wide one
PEER_TOLERANCE = 1e-2  # loose enough for float32 normal equations; a wrong formula is far outside it
ROOM = 4  # times X, which the peers' temporary arrays may need


def problem_of(n_bytes, d, r, m, dtype="float64"):
    t = max(2 * r, int(n_bytes / (d * m * np.dtype(dtype).itemsize)))
    return lm.LinearProblem(d, r, t, m, 0.1, dtype=dtype)


def fastest_form(forms, expected):
    """The time and name of the best form that runs and gives the ``expected`` descent."""
    times = [(np.inf, "no form ran")]
    for name, form in forms:
        try:
            descent = np.array(form()[0].tolist())  # this first call compiles
        except Exception as error:  # such as too little memory, or no compiler
            print(f"  skipped {name}: {type(error).__name__}: {str(error).strip()[:80]!r}")
            continue
        if np.linalg.norm(descent - expected) < PEER_TOLERANCE * np.linalg.norm(expected):
            times.append((best_time(form, least=5), name))
        else:
            print(f"  skipped {name}: its gradient is not linmeta's")
    return min(times)


def time_iteration(device, problem):
    xp = device.xp
    data = problem.sample(0, device="cuda")
    estimator = lm.AltMinGD(problem.r, init="random", random_state=0, max_iter=12, whiten=False)
    ours = np.median(np.diff(estimator.fit(data.X, data.y).history_["seconds"]))
    rows = xp.reshape(data.X, (-1, problem.d))
    ones = xp.ones((problem.d,), dtype=rows.dtype)
    read = min(best_time(lambda own=own: to_host(xp.sum(own()))) for own in (lambda: rows, lambda: rows @ ones))
    print(f"\nOne AltMinGD iteration on {problem}, {problem.nbytes / 1e9:.2g} GB")
    print(f"{'linmeta':30} {1e3 * ours:9.2f} ms  {ours / read:5.2f} reads of X")
    print(f"{'one read of X':30} {1e3 * read:9.2f} ms")
    U = np.linalg.qr(np.random.default_rng(0).normal(size=data.basis.shape))[0]
    arrays = data.X, xp.asarray(data.y, dtype=rows.dtype), device.put(U.astype(problem.dtype))
    expected = open_backend(data.X, data.y).least_squares(U).descent  # its wait also readies the arrays for the peers
    peers = peers_on_gpu()
    for library, forms in peers.items():
        seconds, form = fastest_form(forms(*arrays), expected)
        print(f"{f'{library} ({form})':30} {1e3 * seconds:9.2f} ms  {seconds / ours:5.2f} times linmeta's")
    for library in sorted({"PyTorch", "JAX"} - peers.keys()):
        print(f"{library} is not installed with GPU support.")


def time_sizes(device, sizes):
    print("\nA whole fit, in ms, by where X starts")
    print(f"{'':15} {'X, MB':>9} {'CPU':>10} {'GPU, host':>10} {'GPU, card':>10}")
    for kind in (lm.VarPro, lm.EmpiricalBayes):
        for n_bytes in sizes:
            problem = problem_of(n_bytes, *SHAPES[0])
            data = problem.sample(0)
            runs = ("cpu", data.X), ("cuda", data.X), ("cuda", device.put(data.X))
            times = [best_time(partial(kind(problem.r, device=where).fit, X, data.y)) for where, X in runs]
            print(f"{kind.__name__:15} {data.X.nbytes / 1e6:9.1f}", *(f"{1e3 * own:10.1f}" for own in times))


def compare(name, run):
    """Print the time of ``run(device=...)`` on each device. The first of its calls compiles, and is not the best."""
    times = [best_time(partial(run, device=where)) for where in ("cpu", "cuda")]
    print(f"{name:52}", *(f"{own:9.2f}" for own in times), flush=True)


def time_workflows(task_counts=(100, 1600, 25_600), trials=30, batch_sizes=(1, 16, 256), n_steps=100, width=128):
    print(f"\n{'In seconds':52} {'CPU':>9} {'GPU':>9}")
    estimators = [lm.MoM2(), lm.AltMinGD(), lm.AltMin()]
    for t in task_counts:
        d, r, m = SHAPES[0]
        sweep = partial(lm.sweep, estimators, lm.LinearProblem(d, r, t, m, 0.1), trials=trials, progress=False)
        compare(f"Sweep of 3 estimators, t = {t}, {trials} trials", sweep)
    episodes = lm.SubspaceUnion().sample(max(40, *batch_sizes), seed=0)
    learner = lm.BaseLearner(test_steps=5, ridge=None, step_per_row=None)  # so that the time goes to meta-steps
    settings = {"base_learner": learner, "n_steps": n_steps, "reseed": False, "recover": False, "progress": False}
    for model in (lm.models.Linear(), lm.models.MLP((width, width))):
        for batch_size in batch_sizes:

            def fit(device, model=model, batch_size=batch_size):
                lm.MUSML(model, 2, 2, batch_size=batch_size, device=device, random_state=0, **settings).fit(episodes)

            compare(f"MUSML, {type(model).__name__}, {n_steps} steps of {batch_size} tasks", fit)


def time_all(device, n_bytes):
    n_bytes = min(n_bytes, device.free_bytes() / ROOM)
    for shape in SHAPES:
        for dtype in ("float64", "float32"):
            time_iteration(device, problem_of(n_bytes, *shape, dtype))
            device.xp.get_default_memory_pool().free_all_blocks()  # the peers have pools of their own
    time_sizes(device, n_bytes / 4.0 ** np.arange(6, -1, -1))
    time_workflows()
