"""The default model: gradient-boosted trees that re-rank the candidates of simpler models.

A query passes through `candidates`, `features` and `trees`; `stages` and `model` connect them. A fit learns
the item `associations`, builds queries for the prediction `tasks`, samples examples from them (`training`)
and trains the trees (`boosting`).
"""
