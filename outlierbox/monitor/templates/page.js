// Applies the updates that the server sends. The server computes every count, limit and alarm.
const UPDATE_INTERVAL_MS = 200;
const UPDATE_TIMEOUT_MS = 4000;
const MIN_SHOWN_VIOLATION_FRACTION = 0.1;
const MAX_LARGE_TILES = 16;
const TILE_HTML = "<button><span><b></b><small></small></span><canvas></canvas></button>";

let channels = [];
let omittedCount = 0;
let selectedChannelName = null;
let isFinished = false;
const shownHtml = {}; // by element id

// Leave unchanged text alone, so that the user's selection survives.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

async function pollUpdates() {
  const signal = AbortSignal.timeout(UPDATE_TIMEOUT_MS);
  const update = await fetch("updates", { headers: getTokenHeaders(), signal })
    .then((response) => response.json())
    .catch(() => null);
  setTimeout(pollUpdates, UPDATE_INTERVAL_MS);
  const isOffline = !update && !isFinished;
  document.body.classList.toggle("offline", isOffline);
  getElement("offline").hidden = !isOffline;
  if (isOffline) document.title = "Stopped · outlierbox";
  if (update) applyUpdate(update);
}

function applyUpdate(update) {
  isFinished = update.isFinished;
  document.body.dataset.status = update.status;
  document.title = update.title;
  for (const [id, html] of Object.entries(update.fragments)) {
    if (html === shownHtml[id]) continue;
    shownHtml[id] = html;
    const template = Object.assign(document.createElement("template"), { innerHTML: html });
    if (id === "alternatives") updateAlternatives(template.content);
    else if (id === "report") getElement(id).replaceChildren(template.content);
    else patchChildren(getElement(id), template.content);
  }
  // What is scrolled into view must not end up under the banner.
  document.documentElement.style.scrollPaddingTop = `${getElement("banner").offsetHeight + 12}px`;
  updateActions(update.settings, update.canAct);
  channels = update.traces
    .map(decodeTraces)
    .flatMap((traces) => traces.channels.map((channel, index) => ({ ...channel, traces, index })));
  omittedCount = update.traces[0]?.omittedCount ?? 0;
  drawChannels();
}

// Give `target` the children of `source`. Elements are kept where possible, and so is the focus.
function patchChildren(target, source) {
  const oldNodes = [...target.childNodes];
  const newNodes = [...source.childNodes];
  oldNodes.slice(newNodes.length).forEach((node) => node.remove());
  newNodes.forEach((node, index) => {
    const oldNode = oldNodes[index];
    if (!oldNode) target.append(node);
    else if (oldNode.isEqualNode(node)) return;
    else if (node.firstChild && oldNode.cloneNode().isEqualNode(node.cloneNode())) patchChildren(oldNode, node);
    else oldNode.replaceWith(node);
  });
}

// While the operator is choosing, the rows stay in place, and only their figures change.
function updateAlternatives(content) {
  const container = getElement("alternatives");
  const isChoosing = container.matches(":focus-within") || getElement("rule-text").value !== getRuleInUse();
  if (isChoosing && container.firstChild && content.firstChild) {
    const newRows = new Map([...content.querySelectorAll("[data-rule]")].map((row) => [row.dataset.rule, row]));
    for (const row of container.querySelectorAll("[data-rule]")) {
      const newCells = newRows.get(row.dataset.rule)?.cells;
      for (const index of [1, 2, 3]) row.cells[index].innerHTML = newCells?.[index].innerHTML ?? "–";
    }
    shownHtml.alternatives = null; // so that the rows are replaced once the choice is over
  } else {
    container.replaceChildren(content);
  }
}

function drawChannels() {
  getElement("traces").hidden = !channels.length;
  if (!channels.length) return;
  const grid = getElement("channels");
  const hasLargeTiles = channels.length <= MAX_LARGE_TILES;
  const detailIndex = findDetailChannel(channels);
  layOutTiles(grid, channels, hasLargeTiles);
  channels.forEach((channel, index) => updateTile(grid.children[index], channel, index === detailIndex, hasLargeTiles));
  setText(getElement("detail-name"), channels[detailIndex].name);
  setText(getElement("omitted-channels"), omittedCount ? `${omittedCount} more columns are checked but not drawn.` : "");

  // Draw after all changes to the DOM, so that the layout is computed only once.
  const style = getComputedStyle(document.body);
  const colours = Object.fromEntries(
    ["kept", "discarded", "muted"].map((name) => [name, style.getPropertyValue(`--${name}`)]),
  );
  channels.forEach(({ traces, index }, tileIndex) => drawTrace(grid.children[tileIndex].lastChild, traces, index, colours, false));
  const { traces, index } = channels[detailIndex];
  drawTrace(getElement("detail-plot"), traces, index, colours, true);
}

// Give `grid` one tile per channel, in rows of equal length in which the longest name fits.
function layOutTiles(grid, channels, hasLargeTiles) {
  const fontPixels = hasLargeTiles ? Math.min(Math.max(0.016 * innerWidth, 14), 26) : 13;
  const nameLength = Math.min(Math.max(...channels.map(({ shortName }) => shortName.length), 3), 16);
  const minTileWidth = fontPixels * (0.62 * nameLength + 3) + 18;
  const maxColumnCount = Math.max(Math.floor(grid.clientWidth / minTileWidth), 1);
  const rowCount = Math.ceil(channels.length / maxColumnCount);
  grid.style.setProperty("--column-count", Math.ceil(channels.length / rowCount));
  grid.style.setProperty("--name-size", `${fontPixels}px`);
  while (grid.children.length > channels.length) grid.lastChild.remove();
  while (grid.children.length < channels.length) grid.insertAdjacentHTML("beforeend", TILE_HTML);
}

function updateTile(tile, { name, shortName, alarmCause, violationFraction }, isSelected, isLarge) {
  const isOftenViolated = violationFraction >= MIN_SHOWN_VIOLATION_FRACTION;
  const violationText = `${Math.round(100 * violationFraction)}%${isLarge ? " out" : ""}`;
  tile.className = alarmCause ? "bad" : isOftenViolated ? "often-violated" : "";
  tile.ariaPressed = isSelected;
  tile.tabIndex = isSelected ? 0 : -1; // the arrow keys reach the others
  tile.title = name;
  setText(tile.querySelector("b"), shortName);
  setText(tile.querySelector("small"), alarmCause || (isOftenViolated ? violationText : "ok"));
}

// Return the index of the clicked channel, else of one with an alarm, else of the one with most
// violations. The current channel gets a small bonus, as hysteresis.
function findDetailChannel(channels) {
  const currentName = getElement("detail-name").textContent;
  const priorities = channels.map(
    ({ name, alarmCause, violationFraction }) =>
      4 * (name === selectedChannelName) + 2 * Boolean(alarmCause) + violationFraction + 0.05 * (name === currentName),
  );
  return priorities.indexOf(Math.max(...priorities));
}

getElement("channels").onclick = (event) => {
  const name = event.target.closest("button")?.title;
  selectedChannelName = name === selectedChannelName ? null : name;
  drawChannels();
  if (name) getElement("detail-name").scrollIntoView({ block: "nearest" });
};
getElement("channels").onkeydown = (event) => {
  const tile = { ArrowLeft: event.target.previousElementSibling, ArrowRight: event.target.nextElementSibling }[event.key];
  if (!tile) return;
  selectedChannelName = tile.title;
  drawChannels();
  tile.focus();
};
addEventListener("resize", drawChannels);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawChannels);
pollUpdates();
