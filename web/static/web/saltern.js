// Pages work without this file. It adds copy buttons, and folds the navigation on a phone.
document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  const source = document.getElementById(button.dataset.copy);
  getSelection().selectAllChildren(source);
  await navigator.clipboard?.writeText(source.textContent);
  button.textContent = navigator.clipboard ? "Copied" : "Selected";
});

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
