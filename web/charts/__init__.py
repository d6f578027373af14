"""Line charts, drawn on the server as SVG.

    chart = Chart("Time to first token", SECONDS, times, [Line("Median", medians)], limit=Limit("Objective", 0.5))

A page includes "web/_chart_assets.html" once, and "web/_chart.html" with `chart` for each. The x values are rising
datetimes, or numbers when `x_unit` is given. None is a gap, and is never drawn as zero. Labels are placed by
percentages and only the lines are stretched, so text keeps its size at any width.
"""

from web.charts.chart import Chart, Limit, Line, Mark
from web.charts.units import COUNT, SECONDS, SHARE, Unit

__all__ = ["COUNT", "SECONDS", "SHARE", "Chart", "Limit", "Line", "Mark", "Unit"]
