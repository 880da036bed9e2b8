"""Find the rare eights among handwritten digits. Class weights join the search by themselves."""

import keras
from sklearn.datasets import load_digits
from sklearn.metrics import classification_report
from sklearn.model_selection import train_test_split

from skhpo import AutoKerasSearchCV

X, digits = load_digits(return_X_y=True)
y = ["eight" if digit == 8 else "other" for digit in digits]
X_train, X_test, y_train, y_test = train_test_split(X / 16, y, stratify=y, random_state=0)

model = keras.Sequential([keras.layers.Dense(32, "relu"), keras.layers.Dense(1, "sigmoid")])
model.compile("adam", "binary_crossentropy")
search = AutoKerasSearchCV(model, scoring="balanced_accuracy", n_trials=6, cv=3)
search.fit(X_train, y_train)

print(f"Searched {search.search_space_}\nChose {search.best_params_}")
print(classification_report(y_test, search.predict(X_test)))
assert search.score(X_test, y_test) > 0.85
