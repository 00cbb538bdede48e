"""The shopping-list app that `basketlab serve` runs. It needs the `app` extra."""
