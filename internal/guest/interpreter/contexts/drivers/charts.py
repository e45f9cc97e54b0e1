"""Describes a matplotlib figure that has been drawn, in the terms of the chart types of E2B's clients."""

from __future__ import annotations

import re
from typing import Dict, Union

import numpy
from matplotlib import category, dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch, Wedge
from matplotlib.ticker import FixedLocator

Fields = Dict[str, object]
Value = Union[float, str, None]

MAX_VALUES = 100_000
MAX_BOX_LINES = 1000  # each box is compared with every line


def describe(figure: Figure) -> Fields:
    """Raises OverflowError for a figure with too much data."""
    plots = [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]
    size = sum(len(axes.patches) for axes in plots)
    size += sum(line.get_xydata().size for axes in plots for line in axes.lines)
    size += sum(numpy.size(dots.get_offsets()) for axes in plots for dots in axes.collections)
    if size > MAX_VALUES:
        raise OverflowError
    if len(plots) == 1:
        return describe_plot(plots[0])
    title = figure._suptitle.get_text() if figure._suptitle else None
    return {"type": "superchart" if plots else "unknown", "title": title, "elements": [describe_plot(axes) for axes in plots]}


def describe_plot(axes: Axes) -> Fields:
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right") or None
    if axes.name == "rectilinear":  # not polar, and not in three dimensions
        for kind, read in ("pie", pie), ("bar", bars), ("box_and_whisker", boxes), ("scatter", scatter), ("line", lines):
            fields = read(axes)
            if fields["elements"]:
                return {"type": kind, "title": title, **fields}
    return {"type": "unknown", "title": title, "elements": []}


def captions(x: Axis, y: Axis) -> Fields:
    """A unit is what a label has in brackets at its end, as in "Time (s)"."""
    fields: Fields = {}
    for name, axis in ("x", x), ("y", y):
        label = axis.get_label_text()
        unit = re.search(r"[(\[]([^()\[\]]+)[)\]]\s*$", label)
        fields.update({name + "_label": label or None, name + "_unit": unit[1] if unit else None})
    return fields


def name_of(label: str | None, fallback: str) -> str:
    return label if label and not label.startswith("_") else fallback


def scale_of(axis: Axis) -> str:
    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    if isinstance(converter, category.StrCategoryConverter):
        return "categorical"
    if "Date" in type(converter).__name__ or getattr(axis, "freq", None):
        return "datetime"
    return axis.get_scale()


def date_at(axis: Axis, place: float) -> str:
    if getattr(axis, "freq", None):  # pandas counts periods
        from pandas import Period

        return Period(ordinal=int(place), freq=axis.freq).to_timestamp().isoformat()
    return dates.num2date(place).isoformat()


def values_on(axis: Axis, numbers: numpy.ndarray) -> list[Value]:
    """Gives dates as text in ISO 8601, and categories by their names."""
    scale = scale_of(axis)
    values = [number if numpy.isfinite(number) else None for number in numpy.ma.filled(numbers.astype(float), numpy.nan).tolist()]
    if scale == "datetime":
        return [value if value is None else date_at(axis, value) for value in values]
    if scale == "categorical":
        names = tick_names(axis)
        return [names.get(value, value) for value in values]
    return values


def tick_names(axis: Axis) -> dict[float, str]:
    return {float(place): label.get_text() for place, label in zip(axis.get_ticklocs(), axis.get_ticklabels())}


def name_at(names: dict[float, str], place: float) -> str:
    """Gives the label of the nearest tick, if that is close, and otherwise the number."""
    nearest = min(names, key=lambda tick: abs(tick - place), default=None)
    return names[nearest] if nearest is not None and abs(nearest - place) <= 0.5 else f"{place:g}"


def points(axes: Axes, series: list[tuple[str, numpy.ndarray]]) -> Fields:
    fields = captions(axes.xaxis, axes.yaxis)
    for name, axis in ("x", axes.xaxis), ("y", axes.yaxis):
        fields[name + "_scale"] = scale_of(axis)
        fields[name + "_ticks"] = values_on(axis, numpy.asarray(axis.get_ticklocs()))
        fields[name + "_tick_labels"] = [label.get_text() for label in axis.get_ticklabels()]
    fields["elements"] = [
        {"label": label, "points": list(zip(values_on(axes.xaxis, data[:, 0]), values_on(axes.yaxis, data[:, 1])))}
        for label, data in series
    ]
    return fields


def data_lines(axes: Axes) -> list[Line2D]:
    """Leaves out rules, such as axhline's, and the empty lines of a legend."""
    return [line for line in axes.lines if line.get_transform() == axes.transData and len(line.get_xydata())]


def lines(axes: Axes) -> Fields:
    return points(axes, [(name_of(line.get_label(), f"Line {i}"), line.get_xydata()) for i, line in enumerate(data_lines(axes))])


def scatter(axes: Axes) -> Fields:
    """Dots that only mark a few points of a line make no scatter chart."""
    groups = [dots for dots in axes.collections if isinstance(dots, PathCollection) and len(dots.get_offsets())]
    series = [(name_of(dots.get_label(), f"Group {i}"), dots.get_offsets()) for i, dots in enumerate(groups)]
    if sum(len(data) for _, data in series) < sum(len(line.get_xydata()) for line in data_lines(axes)):
        return {"elements": []}
    return points(axes, series)


def pie(axes: Axes) -> Fields:
    wedges = [patch for patch in axes.patches if isinstance(patch, Wedge)]
    # matplotlib works in single precision here.
    return {"elements": [{"label": w.get_label(), "angle": round(abs(float(w.theta2 - w.theta1)), 4), "radius": w.r} for w in wedges]}


def bars(axes: Axes) -> Fields:
    """Lying bars are described as if they stood: x is what is counted, and y how much."""
    groups = [group for group in axes.containers if isinstance(group, BarContainer)]
    lying = any(getattr(group, "orientation", None) == "horizontal" for group in groups)
    across, along = (axes.yaxis, axes.xaxis) if lying else (axes.xaxis, axes.yaxis)
    scale = scale_of(across)
    names = tick_names(across) if scale == "categorical" or isinstance(across.get_major_locator(), FixedLocator) else {}
    elements = []
    for i, group in enumerate(groups):
        for bar in group:
            place = bar.get_y() + bar.get_height() / 2 if lying else bar.get_x() + bar.get_width() / 2
            label = date_at(across, place) if scale == "datetime" else name_at(names, place)
            value = float(bar.get_width() if lying else bar.get_height())
            elements.append({"label": label, "group": name_of(group.get_label(), f"Group {i}"), "value": value})
    return {**captions(across, along), "elements": elements}


def boxes(axes: Axes) -> Fields:
    """matplotlib keeps no record of a box plot, so its parts are known by their shapes."""
    if len(axes.lines) > MAX_BOX_LINES:
        return {"elements": []}
    for across, along, order in (axes.xaxis, axes.yaxis, [0, 1]), (axes.yaxis, axes.xaxis, [1, 0]):
        drawn = [(line.get_xydata()[:, order], line.get_linestyle() == "None") for line in data_lines(axes)]
        strokes = [data for data, is_dots in drawn if not is_dots]
        outlines = strokes + [patch.get_path().vertices[:, order] for patch in axes.patches if isinstance(patch, PathPatch)]
        segments = [data for data in strokes if len(data) == 2]
        marks = [data for data, is_dots in drawn if is_dots]
        found = [box(data, segments, marks) for data in outlines if 5 <= len(data) <= 12 and (data[0] == data[-1]).all()]
        names = tick_names(across)
        elements = [{"label": name_at(names, place), **fields} for place, fields in filter(None, found)]
        if elements:
            return {**captions(across, along), "elements": elements}
    return {"elements": []}


def box(outline: numpy.ndarray, segments: list[numpy.ndarray], marks: list[numpy.ndarray]) -> tuple[float, Fields] | None:
    """A box has two whiskers on its middle line, and the median is the last stroke across it."""
    place = float(outline[:, 0].min() + outline[:, 0].max()) / 2
    centred = [data for data in segments if abs(data[:, 0].mean() - place) < 1e-6]
    whiskers = [data[:, 1].tolist() for data in centred if data[0, 0] == data[1, 0]]
    if len(whiskers) != 2:
        return None
    (first, low), (third, high) = whiskers
    medians = [float(data[0, 1]) for data in centred if data[0, 0] != data[1, 0] and first <= data[0, 1] <= third]
    if not medians:
        return None
    dots = [value for data in marks if abs(data[0, 0] - place) < 1e-6 for value in data[:, 1].tolist()]
    outliers = [value for value in dots if not low <= value <= high]
    return place, {"min": low, "first_quartile": first, "median": medians[-1], "third_quartile": third, "max": high, "outliers": outliers}
