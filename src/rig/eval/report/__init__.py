"""The HTML report: one page, with no script, that fetches nothing. docs/evaluation.md describes it."""
