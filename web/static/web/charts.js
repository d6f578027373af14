// Reads a chart at the pointer, or with the arrow keys: the legend shows that row of the chart's own table.
(() => {
  if (window.chartsAreReadable) return; // Several panels of one page may each load this file.
  window.chartsAreReadable = true;

  const resting = new WeakMap();
  const rowsOf = (chart) => [...chart.querySelectorAll("tr[data-x]")];
  const slotsOf = (chart) => [...chart.querySelectorAll(".moment, .legend b")];

  const read = (chart, index) => {
    const row = rowsOf(chart)[index];
    if (!row) return;
    if (!resting.has(chart)) resting.set(chart, slotsOf(chart).map((slot) => slot.textContent));
    slotsOf(chart).forEach((slot, column) => (slot.textContent = row.cells[column].textContent));
    for (const end of ["x1", "x2"]) chart.querySelector(".cursor").setAttribute(end, `${row.dataset.x}%`);
    chart.dataset.row = index;
    chart.classList.add("reading");
  };

  const rest = (chart) => {
    resting.get(chart)?.forEach((text, column) => (slotsOf(chart)[column].textContent = text));
    delete chart.dataset.row;
    chart.classList.remove("reading");
  };

  const onPlot = (type, handle) =>
    document.addEventListener(type, (event) => {
      const plot = event.target.closest?.(".chart .plot");
      if (plot) handle(event, plot, plot.closest(".chart"));
    });

  const follow = (event, plot, chart) => {
    const axis = plot.querySelector(".axis").getBoundingClientRect();
    const x = ((event.clientX - axis.left) / axis.width) * 100;
    const distances = rowsOf(chart).map((row) => Math.abs(row.dataset.x - x));
    read(chart, distances.indexOf(Math.min(...distances)));
  };
  onPlot("pointermove", follow);
  onPlot("pointerdown", follow);
  // A finger leaves as soon as it is lifted, so its reading stays until the focus moves on.
  onPlot("pointerout", (event, plot, chart) => {
    if (event.pointerType !== "touch" && !plot.contains(event.relatedTarget)) rest(chart);
  });
  onPlot("focusout", (event, plot, chart) => rest(chart));
  onPlot("keydown", (event, plot, chart) => {
    const last = rowsOf(chart).length - 1;
    const now = Number(chart.dataset.row ?? last);
    const next = { ArrowLeft: now - 1, ArrowRight: now + 1, Home: 0, End: last }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    read(chart, next);
  });

  // A refresh must not take away a chart that someone is reading.
  document.addEventListener("htmx:beforeSwap", (event) => {
    if (event.detail.target.querySelector(".chart.reading, .chart details[open]")) event.detail.shouldSwap = false;
  });
})();
