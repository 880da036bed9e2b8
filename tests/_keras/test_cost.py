from skhpo._keras.cost import FitCost


def test_small_batches_and_many_epochs_cost_more_under_any_spelling():
    cost = FitCost(
        "net__", 5000, 1000, {"batch_size": None, "epochs": "auto", "learning_rate": 1e-3}, 0.03
    )
    by_size = [cost({"net__batch_size": size}) for size in (16, 32, 512, -1)]
    assert by_size == sorted(set(by_size), reverse=True) and cost({}) == by_size[1]
    assert cost({"net__fit__epochs": 5}) == cost({"net__epochs": 5}) < cost({"net__epochs": 50})


def test_a_low_rate_costs_more_only_where_fits_stop_early():
    settings = {"batch_size": None, "epochs": "auto", "learning_rate": 1e-3}
    cost = FitCost("", 5000, 1000, settings, 0.03)
    assert cost({"learning_rate": 0.02}) < cost({"learning_rate": 0.004}) < cost({})
    assert cost({"learning_rate": 1e-6}) == cost({"epochs": 100, "learning_rate": 0.02})
