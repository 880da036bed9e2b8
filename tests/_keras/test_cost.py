from skhpo._keras.cost import FitCost


def test_small_batches_and_many_epochs_cost_more_under_any_spelling():
    cost = FitCost("net__", 5000, 1000, {"batch_size": None, "epochs": "auto"})
    by_size = [cost({"net__batch_size": size}) for size in (16, 32, 512, -1)]
    assert by_size == sorted(set(by_size), reverse=True) and cost({}) == by_size[1]
    assert cost({"net__fit__epochs": 5}) == cost({"net__epochs": 5}) < cost({"net__epochs": 50})
