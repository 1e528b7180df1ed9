"""An author's own pipeline steps. A copy lies in each model's folder."""

import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin


class Spell(TransformerMixin, BaseEstimator):
    """It tells 2 from 2.0 and True from 1.0, and records nothing of its input."""

    def fit(self, frame, y=None):
        return self

    def transform(self, frame):
        spelled = {f"{name}_text": frame[name].astype(str) for name in ("rooms", "member")}
        return frame[["city", "income"]].assign(**spelled)


class ByPosition(Spell):
    def transform(self, frame):
        return pd.DataFrame({"rooms": frame.iloc[:, 1], "age": frame.iloc[:, 0] * 2})


class ByName(Spell):
    def transform(self, frame):
        return frame.assign(age=frame["age"] * 2)


def sum_numbers(frame):
    return frame.select_dtypes("number").sum(axis=1).to_frame()


def spell(frame):
    return frame.astype(str)


def parse_month(frame):
    return pd.to_datetime(frame["seen"]).dt.month.fillna(0).to_frame()


def parse_leniently(frame):
    return pd.to_datetime(frame["seen"], errors="coerce").dt.month.fillna(0).to_frame()


def month_after_day(frame):
    return pd.to_datetime(frame["seen"], format="mixed", dayfirst=True).dt.month.to_frame()


def leading_day(frame):
    return frame["seen"].str[:2].astype(int).to_frame()


def hour(frame):
    return frame["seen"].dt.hour.fillna(0).to_frame()
