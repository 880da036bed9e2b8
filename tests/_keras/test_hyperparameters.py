import keras_tuner
import pytest

from skhpo._keras.hyperparameters import HyperParameters
from skhpo.strategies.axis import make_axis

RANGES = [
    ("Int", (2, 9), {}),
    ("Int", (32, 500), {"step": 96}),
    ("Int", (2, 40), {"step": 2, "sampling": "log"}),
    ("Int", (2, 40), {"step": 2, "sampling": "reverse_log"}),
    ("Int", (3, 3), {}),
    ("Int", (1, 3), {"step": 5, "default": 1}),
    ("Float", (0, 0.5), {"step": 0.125}),
    ("Float", (0.1, 0.75), {"step": 0.25, "default": 0.35}),
    ("Float", (1e-4, 1e-1), {"step": 10, "sampling": "log"}),
    ("Choice", ([8, 2, 4],), {}),
    ("Choice", (["relu", "tanh"],), {"default": "tanh"}),
    ("Choice", ([0.1, 0.01],), {"ordered": False}),
    ("Boolean", (), {"default": True}),
    ("Fixed", (7,), {}),
]


@pytest.mark.parametrize(("kind", "args", "options"), RANGES, ids=str)
def test_a_variable_has_kerastuners_values_and_default(kind, args, options):
    theirs, known = keras_tuner.HyperParameters(), {}
    ours = HyperParameters({}, known)
    default, expected = (getattr(hp, kind)("v", *args, **options) for hp in (ours, theirs))
    assert (default, type(default)) == (expected, type(expected))
    own = theirs.space[0]
    values = [own.value] if kind == "Fixed" else getattr(own, "values", (False, True))
    assert sorted(make_axis("v", known["v"].values, 100).values) == pytest.approx(sorted(values))


def script(hp):
    seen = [hp.Choice("kind", ["mlp", "cnn"])]
    with hp.conditional_scope("kind", ["mlp"]):
        seen += [depth := hp.Int("depth", 1, 3)]
        seen += [hp.Int(f"units_{n}", 4, 16, step=4) for n in range(depth or 0)]
    with hp.conditional_scope("kind", "cnn"):
        seen += [hp.Boolean("pool"), hp.Int("size", 2, 3, parent_name="pool", parent_values=[True])]
    with hp.name_scope("head"):
        seen += [hp.Float("rate", 0.1, 0.5), hp.get("rate"), "rate" in hp]
    seen += [hp.Int("late", 1, 9, 1, "linear", 3, "kind", ["cnn"])]
    seen += [hp.Choice("kind", ["mlp", "cnn"]), hp["kind"], "depth" in hp, hp.is_active("size")]
    return seen


@pytest.mark.parametrize(
    "chosen", [{}, {"depth": 3, "units_1": 12}, {"kind": "cnn"}, {"kind": "cnn", "pool": True}]
)
def test_a_script_gets_the_answers_that_kerastuner_gives(chosen):
    theirs = keras_tuner.HyperParameters()
    register = theirs._register

    def choosing(variable, *args, **kwargs):
        value = register(variable, *args, **kwargs)
        if value is not None and variable.name in chosen:
            value = theirs.values[variable.name] = chosen[variable.name]
        return value

    theirs._register = choosing
    ours = HyperParameters(chosen, {})
    assert script(ours) == script(theirs)
    assert ours.values == theirs.values
    assert ours.asked == theirs.values.keys()


def test_a_misspelt_sampling_is_refused():
    with pytest.raises(ValueError, match="sampling must be"):
        HyperParameters({}, {}).Float("rate", 0.1, 1, sampling="logarithmic")


@pytest.mark.parametrize(("kind", "ends"), [("Float", (0.001, 0.999)), ("Int", (1, 10**6))])
def test_reverse_log_is_densest_at_the_top_as_in_kerastuner(kind, ends):
    theirs, known = keras_tuner.HyperParameters(), {}
    for hp in (theirs, HyperParameters({}, known)):
        getattr(hp, kind)("v", *ends, sampling="reverse_log")
    axis = make_axis("v", known["v"].values, 10)
    assert axis.ends == ends
    assert axis.values[axis.at(0.5)] == pytest.approx(theirs.space[0].prob_to_value(0.5), rel=0.01)
