// Sorting, filtering and the theme. The page reads well without any of it.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const kernelRows = all("table.kernels tbody tr");
const chapters = all("details.kernel");
const collator = new Intl.Collator(undefined, { numeric: true });

function sortKey(cell) {
  const text = (cell?.dataset.v ?? cell?.textContent ?? "").trim();
  if (text === "" || text === "nan") return null;
  const number = Number(text.replace(/,(?=\d{3})/g, "").replace(/^(-?)inf$/, "$1Infinity"));
  return Number.isNaN(number) ? text : number;
}

// Numbers start from the largest and text from A. Empty cells are always last.
function sortBy(heading) {
  const table = heading.closest("table");
  const body = table.tBodies[0];
  if (!body) return;
  const rows = [...body.rows].map((row) => [sortKey(row.cells[heading.cellIndex]), row]);
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : rows.some(([key]) => typeof key === "number");
  rows.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null);
    const order = typeof a === "number" && typeof b === "number" ? (a > b) - (a < b) : collator.compare(a, b);
    return descending ? -order : order;
  });
  for (const other of all("th", table)) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  body.replaceChildren(...rows.map(([, row]) => row));
}

function reveal(anchor) {
  const chapter = document.getElementById(anchor.slice(1));
  if (!chapter?.matches("details")) return;
  chapter.hidden = false;
  chapter.open = true;
  chapter.scrollIntoView();
}

function filter(text) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  for (const item of [...kernelRows, ...chapters]) {
    const name = item.querySelector(".name").textContent.toLowerCase();
    item.hidden = !words.every((word) => name.includes(word));
  }
  const shown = kernelRows.filter((row) => !row.hidden).length;
  document.getElementById("matches").textContent = words.length ? `${shown} of ${kernelRows.length}` : "";
}

// Copies a metric from each kernel's own table into the table of kernels.
function addColumn(metric) {
  const heading = Object.assign(document.createElement("th"), { className: "right", textContent: metric, tabIndex: 0 });
  document.querySelector("table.kernels thead tr").append(heading);
  for (const row of kernelRows) {
    const rows = document.getElementById(row.querySelector(".name").hash.slice(1))?.querySelector(".metrics tbody")?.rows;
    const cells = [...(rows ?? [])].find((other) => other.cells[0].textContent === metric)?.cells;
    if (cells?.[3].textContent.trim() === "modelled") heading.textContent = `${metric} (modelled)`;
    row.append(cells ? cells[1].cloneNode(true) : document.createElement("td"));
  }
  sortBy(heading);
}

function offerColumns() {
  const names = new Set(all(".kernel .metrics td:first-child").map((cell) => cell.textContent));
  for (const heading of all("table.kernels th")) names.delete(heading.textContent.trim().replace(" (modelled)", ""));
  if (names.size === 0) return;
  const choice = document.createElement("select");
  choice.ariaLabel = "Add a metric";
  choice.append(new Option("Add a metric…", ""), ...[...names].sort().map((name) => new Option(name, name)));
  choice.addEventListener("change", () => {
    addColumn(choice.value);
    choice.selectedOptions[0].remove();
    choice.selectedIndex = 0;
  });
  document.querySelector("table.kernels").parentElement.previousElementSibling.append(choice);
}

document.addEventListener("click", ({ target }) => {
  const heading = target.closest(".sortable th");
  if (heading) sortBy(heading);
  if (target.matches("a.name")) reveal(target.hash);
});
document.addEventListener("keydown", ({ key, target }) => {
  if (key === "Enter" && target.matches(".sortable th")) sortBy(target);
});
document.addEventListener("mouseover", ({ target }) => {
  if (target.matches("td[data-v]")) target.title = Number(target.dataset.v).toLocaleString("en", { maximumSignificantDigits: 16 });
  if (target.matches(".name")) target.title = target.textContent;
});
addEventListener("hashchange", () => reveal(location.hash));

const theme = document.getElementById("theme");
theme.hidden = false;
theme.addEventListener("click", () => {
  const dark = getComputedStyle(document.documentElement).colorScheme === "dark";
  document.documentElement.dataset.theme = dark ? "light" : "dark";
});

const search = document.getElementById("filter");
search.hidden = kernelRows.length < 2;
search.addEventListener("input", () => filter(search.value));

for (const heading of all(".sortable th")) heading.tabIndex = 0;
offerColumns();
reveal(location.hash);
