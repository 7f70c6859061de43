"""From findings to rates with a verdict, and from those to the manual's tables."""

import numpy as np
import pandas as pd

# A shortfall must exceed this many Monte Carlo standard errors. There are some hundreds of rates.
ALLOWANCE = 2.5
KEYS = ["kind", "subject", "case"]


def summarise(findings):
    """One row for each table and case: its row of least coverage, or its rate."""
    findings = findings.reindex(columns=[*findings.columns.union(["place", "error", "width"])])
    findings = findings.dropna(subset="value").fillna({"place": 0})
    rates = findings.groupby([*KEYS, "place"], sort=False).agg(
        row=("row", "first"),
        used=("value", "size"),
        value=("value", "mean"),
        sd=("value", "std"),
        target=("target", "first"),
        bias=("error", lambda errors: errors[np.isfinite(errors)].mean()),
        width=("width", "median"),
    )
    rates = rates.reset_index()
    groups = rates.groupby(KEYS, sort=False)["value"]
    rates = rates.assign(mean=groups.transform("mean")).loc[groups.idxmin()]
    target, used = rates["target"], rates["used"]
    is_drift = rates["kind"] == "drift"
    binomial = np.sqrt(target * (1 - target))
    # A share of pooled rows varies less than a single hit does.
    spread = np.where(rates["row"] == "all rows", np.minimum(rates["sd"], binomial), binomial)
    margin = ALLOWANCE * np.where(is_drift, rates["sd"], spread) / np.sqrt(used)
    excess = np.where(
        rates["kind"] == "interval", target - rates["value"], rates["value"].abs() - target
    )
    return rates.assign(short=excess > margin).drop(columns=["place", "sd"])


def markdown(results, studies):
    sections = []
    for name, own in results.fillna({"case": "", "row": ""}).groupby("study", sort=False):
        refusals = own["subject"] == "FitError"
        count, refused = own.loc[refusals, ["used", "value"]].iloc[0]
        facts = f"{count:,.0f} data sets" + (f", {refused:.1%} refused" if refused else "")
        text = f"### {name.replace('_', ' ').capitalize()}\n\n{studies[name].description} ({facts})"
        tables = [
            layout(rows).to_markdown(index=False, disable_numparse=True, tablefmt="github")
            for kind, layout in _LAYOUTS.items()
            if len(rows := own[(own["kind"] == kind) & ~refusals])
        ]
        sections.append("\n\n".join([text, *map(_compact, tables)]))
    return "\n\n".join(sections) + "\n"


def _compact(table):
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
    lines[1] = ["---"] * len(lines[0])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _marked(rows, form):
    shown = rows["value"].map(form.format)
    return shown.where(~rows["short"], "**" + shown + " (short)**")


def _subjects(rows):
    return ("`" + rows["subject"] + "` " + rows["case"]).str.strip()


def _intervals(rows):
    return pd.DataFrame(
        {
            "Table": _subjects(rows),
            "Mean coverage": rows["mean"].map("{:.1%}".format),
            "Least": _marked(rows, "{:.1%}"),
            "In row": "`" + rows["row"] + "`",
            "Its bias": rows["bias"].map("{:.2g}".format),
            "Its width": rows["width"].map("{:.3g}".format),
        }
    )


def _alarms(rows):
    level = rows["target"].map(lambda level: "" if np.isnan(level) else f"{level:.1%}")
    return pd.DataFrame(
        {"Test or note": _subjects(rows), "Fires": _marked(rows, "{:.1%}"), "Level": level}
    )


def _drifts(rows):
    return pd.DataFrame({"Estimate": _subjects(rows), "Less moments": _marked(rows, "{:+.3f}")})


_LAYOUTS = {"interval": _intervals, "alarm": _alarms, "drift": _drifts}
