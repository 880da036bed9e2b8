import pickle

import pytest
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skhpo import AutoKerasSearchCV, KerasClassifier, keras, space


@pytest.mark.parametrize("way", ["alone", "wrapped", "bare"])
def test_auto_search_takes_an_open_model_alone_or_in_a_pipeline(iris, mlp, way):
    model, prefix = mlp(), "" if way == "alone" else "net__"
    last = KerasClassifier(model) if way == "wrapped" else model
    estimator = model if way == "alone" else Pipeline([("scale", StandardScaler()), ("net", last)])
    search = clone(AutoKerasSearchCV(estimator, n_trials=2, cv=2, epochs=10))
    assert is_classifier(search)
    search = pickle.loads(pickle.dumps(search.fit(*iris)))
    names = ["batch_size", "dense.units", "learning_rate"]
    assert sorted(search.search_space_) == [prefix + name for name in names]
    wrapper = search.best_estimator_[-1] if prefix else search.best_estimator_
    assert wrapper.model_.layers[0].units == search.best_params_[f"{prefix}dense.units"]
    assert search.score(*iris) > 0.8 and not isinstance(model, keras.Model)


def test_auto_search_skips_variables_of_alternatives_that_are_not_chosen(iris, mlp):
    sgd = keras.optimizers.SGD(space.Categorical([0.125, 0.25]))
    model = mlp(units=4, optimizer=space.Categorical(["adam", sgd]))
    search = AutoKerasSearchCV(model, {"batch_size": [32]}, cv=2, epochs=1).fit(*iris)
    tried = [
        params.get("optimizer.SGD.learning_rate", 0) for params in search.cv_results_["params"]
    ]
    assert sorted(tried) == [0, 0.125, 0.25]
    chosen = {"optimizer": "SGD", "optimizer.SGD.learning_rate": 0.25}
    wrapper = clone(search.best_estimator_).set_params(**chosen).fit(*iris)
    assert float(wrapper.model_.optimizer.learning_rate) == 0.25


def test_a_wrapper_will_not_train_a_model_with_open_choices(iris, mlp):
    with pytest.raises(keras.OpenChoicesError, match=r"dense\.units.*AutoKerasSearchCV"):
        KerasClassifier(mlp()).fit(*iris)
