// Pages work without this file. It adds conveniences, such as copy buttons and a folded menu on a phone.
document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  const source = document.getElementById(button.dataset.copy);
  getSelection().selectAllChildren(source);
  await navigator.clipboard?.writeText(source.textContent);
  button.textContent = navigator.clipboard ? "Copied" : "Selected";
});

// A second submit would make the browser drop the first reply, which may hold a secret that is shown only once.
// The form works again after a while, in case the person stopped the first.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.elements.idempotency_key) return;
  if (form.ariaBusy) return event.preventDefault();
  form.ariaBusy = "true";
  const release = () => (form.ariaBusy = null);
  setTimeout(release, 10_000);
  addEventListener("pageshow", release, { once: true });
});

// A list with checkboxes gets one that ticks them all, and a count.
const ticks = (name) => [...document.querySelectorAll(`input[type=checkbox][name=${name}]`)];
const countTicks = () => {
  for (const all of document.querySelectorAll("[data-select-all]")) {
    const name = all.dataset.selectAll;
    const [count, total] = [ticks(name).filter((box) => box.checked).length, ticks(name).length];
    Object.assign(all, { hidden: false, checked: count > 0 && count === total, indeterminate: count > 0 && count < total });
    document.querySelector(`[data-selected=${name}]`).textContent = `${count} selected`;
  }
};
document.addEventListener("change", ({ target }) => {
  if (target.dataset.selectAll) for (const box of ticks(target.dataset.selectAll)) box.checked = target.checked;
  countTicks();
});
addEventListener("pageshow", countTicks);

const narrow = matchMedia("(max-width: 52rem)");
const fold = () => document.querySelector(".menu")?.toggleAttribute("open", !narrow.matches);
narrow.addEventListener("change", fold);
fold();

// A refresh must not take away the field or link that someone is on, or a menu that they have opened.
document.addEventListener("htmx:beforeSwap", (event) => {
  const region = event.detail.target;
  const inUse = region.querySelector(":focus-visible:not([id]), details.more[open]");
  if (region.hasAttribute("data-live") && inUse) event.detail.shouldSwap = false;
});

// Offer the device's time zone to someone who has chosen none, if its clock differs now or in half a year.
const offer = document.getElementById("zone-offer");
if (offer) {
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  const moments = [0, 182].map((days) => new Date(Date.now() + days * 86_400_000));
  const clocks = (zone) => moments.map((at) => at.toLocaleString("en", { timeZone: zone })).join();
  Object.assign(offer.querySelector("[data-offered]"), { value: timeZone, textContent: `Use ${timeZone.replaceAll("_", " ")}` });
  offer.hidden = clocks(timeZone) === clocks(offer.dataset.zone);
}

// "/" goes to the search box, the arrow keys move through its suggestions, and Escape leaves it.
document.addEventListener("keydown", (event) => {
  const form = document.querySelector("form.search");
  if (!form || event.ctrlKey || event.metaKey || event.altKey) return;
  const stops = [form.q, ...form.querySelectorAll("a")];
  const at = stops.indexOf(event.target);
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "/" && !event.target.closest("input, textarea, select")) {
    form.q.focus();
    form.q.select();
  } else if (at >= 0 && move) stops.at((at + move) % stops.length).focus();
  else if (at >= 0 && event.key === "Escape") event.target.blur();
  else return;
  event.preventDefault();
});

// Safari does not focus a link that is clicked, so the suggestions would close before the click arrives.
document.getElementById("suggestions")?.addEventListener("mousedown", (event) => event.preventDefault());
