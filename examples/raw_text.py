"""Tune a classifier of raw strings. Each fit learns its vocabulary from its own training rows."""

import keras
import numpy as np
from keras import layers
from sklearn.model_selection import train_test_split

from skhpo import AutoKerasSearchCV

WORDS = {
    "billing": ["invoice", "refund", "charged", "card", "receipt"],
    "delivery": ["parcel", "courier", "late", "address", "tracking"],
    "account": ["password", "login", "locked", "username", "reset"],
}
FILLER = ["please", "help", "my", "the", "is", "again", "today", "why", "thanks"]
random = np.random.default_rng(0)
topics = random.choice(list(WORDS), 400).tolist()
tickets = [
    " ".join(random.permutation([*random.choice(WORDS[topic], 2), *random.choice(FILLER, 5)]))
    for topic in topics
]
X_train, X_test, y_train, y_test = train_test_split(tickets, topics, random_state=0)


def build_model(width=8):
    words = layers.TextVectorization(output_sequence_length=8)
    model = keras.Sequential(
        [
            keras.Input((), dtype="string"),
            words,
            layers.Embedding(words.vocabulary_size(), width),
            layers.GlobalAveragePooling1D(),
            layers.Dense(len(WORDS), "softmax"),
        ]
    )
    optimizer = keras.optimizers.Adam(0.01)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


search = AutoKerasSearchCV(build_model, {"width": [8, 16]}, n_trials=3, cv=2, epochs=10)
search.fit(X_train, y_train)

accuracy = search.score(X_test, y_test)
(topic,) = search.predict(["Where is my parcel? The courier is late."])
print(f"Chose {search.best_params_}\nAccuracy on unseen tickets: {accuracy:.3f}\nRouted to {topic}")
assert accuracy > 0.9
assert topic == "delivery"
