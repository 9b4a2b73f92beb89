"""Small sensor tables, and what scikit-learn makes of them when they are pooled."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def readings(rows, seed, columns=5):
    """Each seed is a device with its own offset, so that leaving one out changes the model."""
    random = np.random.default_rng(seed)
    features = np.round(random.normal(random.normal(0, 1, columns), 1, (rows, columns)), 3)
    slopes = np.cos(np.arange(columns)) + random.normal(0, 0.5, columns)
    frame = pd.DataFrame(features, columns=[f"x{index}" for index in range(columns)])
    score = (features - features.mean(0)) @ slopes + random.logistic(size=rows)
    return frame.assign(alarm=(score > 0).astype(int))


def pooled_probabilities(frames, probe, target="alarm", l2=None):
    frame = pd.concat(frames)
    features = frame.drop(columns=target)
    strength = 1 if l2 is None else 1 / (2 * l2 * len(frame))
    model = make_pipeline(
        StandardScaler(), LogisticRegression(C=strength, solver="newton-cholesky", tol=1e-10)
    )
    return model.fit(features, frame[target]).predict_proba(probe[features.columns])


def assert_pooled(model, frames, target="alarm", l2=None):
    probe = pd.concat(frames)
    expected = pooled_probabilities(frames, probe, target, l2)
    np.testing.assert_allclose(model.predict_proba(probe), expected, atol=1e-3)
