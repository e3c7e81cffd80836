"""Draw the table of fits."""

COLOURS = {"ppca-dask": "#1f6fb2", "peer": "#a9afb6"}


def draw(workloads, path):
    """Draw a panel for each list of rows, on its own scale, since the times differ so widely."""
    import matplotlib
    from matplotlib.figure import Figure

    panels = [[row for row in rows if row.get("Seconds")] for rows in workloads]
    panels = [rows for rows in panels if rows]
    heights = [len(rows) for rows in panels]
    figure = Figure(figsize=(8, 0.27 * sum(heights) + 0.4 * len(panels)), layout="constrained")
    axes = figure.subplots(len(panels), height_ratios=heights, squeeze=False)[:, 0]
    for ax, rows in zip(axes, panels, strict=True):
        names, seconds = [row["Contender"] for row in rows], [row["Seconds"] for row in rows]
        colours = [COLOURS.get(name, COLOURS["peer"]) for name in names]
        labels = [
            f"{'over ' * row['unfinished']}{row['Seconds']:.3g} s, error {row['Error']}"
            for row in rows
        ]
        ax.bar_label(ax.barh(names, seconds, color=colours), labels, padding=4, fontsize=9)
        ax.set_title(rows[0]["Workload"], loc="left", fontsize=10, fontweight="bold")
        ax.set(xlim=(0, 1.6 * max(seconds)), xticks=[])
        ax.invert_yaxis()
        ax.tick_params(length=0, labelsize=9)
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    # A fixed salt and no date, so that the file changes only when the figures do.
    with matplotlib.rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
