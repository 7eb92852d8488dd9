"use strict";

const PAGE_ROWS = 100;

// Only one page of rows is ever in the document, so the number of keys hardly matters.
function showKeys(box) {
  const all = JSON.parse(document.getElementById(box.dataset.rows).textContent);
  const isGap = (row) => row[2].startsWith("unsupported");
  const rows = [...all.filter(isGap), ...all.filter((row) => !isGap(row))];
  const lowered = rows.map((row) => row.join("\n").toLowerCase());
  const [filter, category, previous, next, count, body] =
    ["input", "select", ".previous", ".next", "output", "tbody"].map((part) => box.querySelector(part));
  let matches = rows;
  let first = 0;

  function draw() {
    const shown = matches.slice(first, first + PAGE_ROWS);
    body.replaceChildren();
    for (const row of shown) {
      const line = body.insertRow();
      if (isGap(row)) line.className = "gap";
      for (const text of row) line.insertCell().textContent = text;
    }
    count.textContent = shown.length ? `${first + 1} to ${first + shown.length} of ${matches.length}` : "no key matches";
    previous.disabled = first === 0;
    next.disabled = first + PAGE_ROWS >= matches.length;
  }

  filter.oninput = category.onchange = () => {
    const text = filter.value.toLowerCase();
    matches = rows.filter((row, i) => (!category.value || row[2] === category.value) && lowered[i].includes(text));
    first = 0;
    draw();
  };
  previous.onclick = () => { first -= PAGE_ROWS; draw(); };
  next.onclick = () => { first += PAGE_ROWS; draw(); };
  draw();
}

for (const box of document.querySelectorAll(".keys")) {
  const details = box.closest("details");
  if (details.open) showKeys(box);
  else details.addEventListener("toggle", () => showKeys(box), { once: true });
}

document.getElementById("case-filter")?.addEventListener("input", (event) => {
  const text = event.target.value.toLowerCase();
  for (const each of document.querySelectorAll(".case"))
    each.hidden = !each.firstElementChild.textContent.toLowerCase().includes(text);
});

function openLinkedCase() {
  const linked = document.getElementById(location.hash.slice(1));
  if (linked?.matches(".case")) Object.assign(linked, { open: true, hidden: false }).scrollIntoView();
}
addEventListener("hashchange", openLinkedCase);
openLinkedCase();
