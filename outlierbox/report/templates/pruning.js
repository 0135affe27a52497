// Uses `sliderSteps`, `timelineBins`, `keepMask`, `rowCount` and `columnNames`, which pruning.html defines.
const INITIAL_FIGURE_COUNT = 12;
const MIN_DRAG_PIXELS = 16;
const findElement = (selector) => document.querySelector(selector);
const findElements = (selector, parent = document) => [...parent.querySelectorAll(selector)];
const figures = findElements("#columns figure");

// Call `update` now and after each change, if the page has this input.
function bindInput(selector, update) {
  const input = findElement(selector);
  if (!input) return;
  input.addEventListener("input", () => update(input));
  update(input);
}

// A number or a complete name matches exactly, so that Pz does not match CPz.
// Any other query matches substrings.
function makeMatcher(text, names) {
  const query = text.toLowerCase();
  const isExact = !isNaN(query) || names.some((name) => name.toLowerCase() === query);
  return (name) => (isExact ? name.toLowerCase() === query : name.toLowerCase().includes(query));
}

function showSliderStep(slider) {
  const { texts, limits } = sliderSteps[slider.value];
  for (const [id, text] of Object.entries(texts)) document.getElementById(id)?.replaceChildren(text);
  slider.ariaValueText = `${texts["kept-percent"]} ${texts["kept-caption"]}`;
  findElements(".curve i").forEach((dot, index) => dot.classList.toggle("selected", index === slider.valueAsNumber));
  figures.forEach((figure, index) => {
    figure.querySelector(".alternative-limits").setAttribute("d", limits[index]?.path ?? "");
    figure.querySelector(".alternative-range").textContent = limits[index]?.text ?? "";
  });
}

function showTimelineBin(slider) {
  const text = `Discarded ${timelineBins[slider.value]}`;
  findElement("#timeline .cursor").setAttribute("x", slider.value);
  findElement("#timeline [role=status]").textContent = text;
  slider.ariaValueText = text;
}

function filterFigures(input) {
  const query = input.value.trim();
  const isMatch = makeMatcher(query, columnNames);
  const visibleCount = findElement("#columns button").hidden ? figures.length : INITIAL_FIGURE_COUNT;
  figures.forEach((figure, index) => {
    const name = columnNames[figure.dataset.column];
    figure.hidden = query ? !isMatch(name) && name !== `column ${query}` : index >= visibleCount;
  });
  const isEmpty = figures.every((figure) => figure.hidden);
  findElement("#columns [role=status]").textContent = isEmpty ? `No column here is named “${query}”.` : "";
}

function showAllFigures(event) {
  const input = findElement("#columns input");
  event.target.hidden = true;
  input.value = "";
  filterFigures(input);
}

// Say what became of a row that the table does not list.
function describeUnlistedRow(index) {
  if (index >= rowCount) return `There is no row ${index}; the last is ${rowCount - 1}.`;
  if (index >= 8 * keepMask.length) return `Row ${index} is beyond this page; see --discarded.`;
  const isKept = (keepMask.charCodeAt(index >> 3) >> (index & 7)) & 1;
  return isKept ? `Row ${index} was kept.` : `Row ${index} was discarded; --discarded gives the reason.`;
}

function filterDiscardedRows(input) {
  const rows = findElements("#discarded tbody tr");
  const classNames = findElements(".class").map((cell) => cell.textContent);
  const names = [...columnNames, ...classNames];
  // "class 1", "row 1" and "column 1" search one field, unless that is a name itself.
  const text = input.value.trim();
  const [, prefix = "", query = text] = (!names.includes(text) && text.match(/^(class|row|column) +(.+)/i)) || [];
  const searches = (field) => !prefix || prefix.toLowerCase() === field;
  const isMatch = makeMatcher(query, names);
  const columnMatches = columnNames.map((name) => Boolean(query) && searches("column") && isMatch(name));
  for (const row of rows) {
    for (const reason of findElements("[data-column]", row))
      reason.classList.toggle("match", columnMatches[reason.dataset.column]);
    for (const details of findElements("details", row)) details.open = Boolean(details.querySelector(".match"));
    const indexMatches = searches("row") && row.cells[0].textContent === query;
    const classMatches = searches("class") && findElements(".class", row).some((cell) => isMatch(cell.textContent));
    row.hidden = Boolean(query) && !(indexMatches || classMatches || row.querySelector(".match"));
  }
  const matchCount = rows.filter((row) => !row.hidden).length;
  const verb = matchCount === 1 ? "matches" : "match";
  findElement(".rows").hidden = !matchCount;
  const messages = [];
  const isUnlistedRow = searches("row") && /^\d+$/.test(query) && !rows.some((row) => row.cells[0].textContent === query);
  if (isUnlistedRow) messages.push(describeUnlistedRow(Number(query)));
  if (matchCount || !isUnlistedRow) messages.push(`${matchCount || "None"} of the ${rows.length} listed rows ${verb} “${text}”.`);
  findElement("#discarded [role=status]").textContent = query && messages.join(" ");
}

// On a touch screen the range input ignores touches, which would move it during a vertical swipe.
// The browser cancels the pointer when it scrolls, so only taps and horizontal drags arrive here.
function bindTouch(chart) {
  const input = chart.querySelector("input");
  let startX = 0;
  const moveMarker = (event) => {
    const { left, width } = input.getBoundingClientRect();
    input.value = Math.round(((event.clientX - left) / width) * input.max);
    input.dispatchEvent(new Event("input"));
  };
  chart.addEventListener("pointerdown", (event) => (startX = event.clientX));
  chart.addEventListener("pointerup", (event) => event.target !== input && moveMarker(event));
  chart.addEventListener("pointermove", (event) => {
    if (event.pointerType === "touch" && Math.abs(event.clientX - startX) > MIN_DRAG_PIXELS) moveMarker(event);
  });
}

findElements(".chart:has(input)").forEach(bindTouch);
bindInput("#slider input", showSliderStep);
bindInput("#timeline input", showTimelineBin);
bindInput("#columns input", filterFigures);
bindInput("#discarded input", filterDiscardedRows);
findElement("#columns button")?.addEventListener("click", showAllFigures);
