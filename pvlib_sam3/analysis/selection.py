"""Scoring the candidate phrases, from the per-tile scores of the selection stage."""

import pandas as pd

from pvlib_sam3.analysis.bootstrap import Bootstrap, Estimate, intervals


def s_score(boot: Bootstrap, rows: pd.DataFrame) -> Estimate:
    """The paper's S: the mean of F1 and IoU over the settings in `rows`."""
    return (boot.mean(rows, "f1") + boot.mean(rows, "iou")) * 0.5


def phrase_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """`phrase, S, ci_low, ci_high, blocks, seeds`: the best first, and ties by name."""
    return ranking(*selection_settings(scores))


def ranking(boot: Bootstrap, rows: pd.DataFrame) -> pd.DataFrame:
    table = intervals(rows, ["phrase"], lambda group: s_score(boot, group)).rename(columns={"estimate": "S"})
    table = table.round({"S": 10}).assign(ci_low=table.ci_low.clip(0, 1), ci_high=table.ci_high.clip(0, 1))
    return table.sort_values(["S", "phrase"], ascending=[False, True], ignore_index=True)


def phrase_tests(scores: pd.DataFrame) -> pd.DataFrame:
    """The winner's lead in S over each other phrase, with a bootstrap interval and Wilcoxon-Holm."""
    from pvlib_sam3.analysis.ranks import block_table, wilcoxon_holm  # pingouin is slow to import

    boot, rows = selection_settings(scores)
    winner, *others = ranking(boot, rows).phrase
    best = s_score(boot, rows[rows.phrase == winner])
    leads = intervals(rows[rows.phrase != winner], ["phrase"], lambda group: best - s_score(boot, group))
    table = block_table(rows.assign(S=(rows.f1 + rows.iou) / 2), "phrase", "S")
    tests = wilcoxon_holm(table, [(winner, other) for other in others])
    tests = tests.rename(columns={"a": "winner", "b": "phrase", "blocks": "settings"})
    tests = tests.merge(leads.rename(columns={"estimate": "lead"}), on="phrase")
    return tests[
        ["winner", "phrase", "lead", "ci_low", "ci_high", "settings", "rank_biserial", "p_holm", "note"]
    ]


def selection_settings(scores: pd.DataFrame) -> tuple[Bootstrap, pd.DataFrame]:
    boot = Bootstrap(scores[scores.stage == "selection"])
    return boot, boot.settings[boot.settings.regime == "independent"]
