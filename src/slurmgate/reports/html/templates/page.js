// Adds sorting and filtering. The page is complete without it.
"use strict";

const collator = new Intl.Collator("en", { numeric: true });

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function sortKey(cell) {
  return cell.dataset.key === undefined ? cell.textContent : Number(cell.dataset.key);
}

function sorted(rows, column, direction) {
  const compare = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));
  return rows
    .map((row) => [sortKey(row.cells[column]), row])
    .sort(([a], [b]) => (a === "") - (b === "") || direction * compare(a, b)) // empty cells stay last
    .map(([, row]) => row);
}

function enhance(box) {
  const body = box.querySelector("tbody");
  const first = Number(box.dataset.first);
  const texts = new Map();
  const search = element("input", { type: "search", placeholder: `Filter ${box.dataset.noun}` });
  const result = element("select", { ariaLabel: "Result" });
  const count = element("span", { className: "muted", role: "status" });
  let rows = [...body.rows];

  function textOf(row) {
    if (!texts.has(row)) texts.set(row, Array.from(row.cells, (cell) => cell.textContent).join(" ").toLowerCase());
    return texts.get(row);
  }

  function show() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    let matches = 0;
    for (const row of rows) {
      const wanted = !result.value || row.cells[0].textContent === result.value;
      row.hidden = !(wanted && words.every((word) => textOf(row).includes(word)));
      if (!row.hidden) row.classList.toggle("more", ++matches > first);
    }
    const of = matches < rows.length ? `${matches.toLocaleString("en")} of ` : "";
    count.textContent = `${of}${rows.length.toLocaleString("en")} ${box.dataset.noun}`;
  }

  const titles = [...box.querySelectorAll("th")];
  titles.forEach((title, column) => {
    const button = element("button");
    button.append(...title.childNodes);
    title.append(button);
    title.addEventListener("click", () => {
      const direction = title.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      titles.forEach((other) => other.removeAttribute("aria-sort"));
      title.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      rows = sorted(rows, column, direction);
      body.replaceChildren();
      show();
      rows.forEach((row) => body.append(row));
    });
  });

  if (!body.querySelector(".state") || rows.length < 2) return;
  const results = new Set(rows.map((row) => row.cells[0].textContent));
  result.append(new Option("Any result", ""), ...Array.from(results, (text) => new Option(text)));
  search.ariaLabel = search.placeholder;
  search.addEventListener("input", show);
  result.addEventListener("change", show);
  box.prepend(search, result, count);
  show();
}

function openLinkedFailure() {
  const target = document.getElementById(location.hash.slice(1));
  for (let box = target?.closest("details"); box; box = box.parentElement.closest("details")) box.open = true;
  target?.scrollIntoView();
}

document.querySelectorAll(".table").forEach(enhance);
addEventListener("hashchange", openLinkedFailure);
openLinkedFailure();
