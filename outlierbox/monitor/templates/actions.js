// The controls that change the box. actions.py previews and applies each action.
const MIN_PREVIEW_INTERVAL_MS = 1000;
const PREVIEW_COOLDOWN = 10; // in multiples of the duration of the last preview

const getElement = (id) => document.getElementById(id);
const getTokenHeaders = () => ({ "X-Token": location.hash.match(/^#token=([\w-]+)$/)?.[1] ?? "" });
const getRuleInUse = () => settings?.rule ?? getElement("alternatives").querySelector("[checked]")?.value ?? "";

let settings = null; // of the box; null if the page cannot act on it
let isEditing = false;
let closedBatch = null; // the number and settings of the batch to prune again; null for the open one
let shownColumns = null; // the JSON text of the columns that have checkboxes
let previewedAction = null; // the JSON text of the action whose effect is shown
let previewTimeoutId;
let editCount = 0;

// POST `body`, or GET without one. The `result` of an action or of an error is an array of lines.
async function sendRequest(path, body) {
  try {
    const response = await fetch(path, { method: body ? "POST" : "GET", headers: getTokenHeaders(), body });
    return { isOk: response.ok, result: await response.json() };
  } catch {
    return { isOk: false, result: ["The monitor does not answer."] };
  }
}

function showOutcome(text, isOk = true) {
  setText(getElement("outcome"), text);
  getElement("outcome").className = isOk ? "" : "warning";
}

function showLines(id, lines) {
  getElement(id).replaceChildren(...lines.map((textContent) => Object.assign(document.createElement("p"), { textContent })));
}

function updateActions(newSettings, canAct) {
  const previous = settings;
  settings = newSettings;
  document.body.classList.toggle("can-act", Boolean(settings) && canAct);
  document.body.classList.toggle("lacks-token", Boolean(settings) && !canAct);
  if (previous?.session && settings?.session && settings.session !== previous.session) showOutcome("");
  const hasBatchChanged = settings?.batchKey !== previous?.batchKey;
  if (hasBatchChanged && closedBatch && settings) {
    requestPreview(); // a choice for a closed batch stays valid, but its action needs the new key
  } else if (hasBatchChanged && isEditing) {
    isEditing = false; // a choice for one subject must not be carried over to the next
    showOutcome("The open batch has changed, so your choice was cancelled.", false);
  }
  if (!isEditing) resetForm();
  showChoice();
}

const getFormSettings = () => closedBatch ?? settings;

function createCheckboxes(columns) {
  if (JSON.stringify(columns) === shownColumns) return;
  shownColumns = JSON.stringify(columns);
  const labels = columns.map(({ name }) => {
    const label = document.createElement("label");
    label.append(Object.assign(document.createElement("input"), { type: "checkbox" }), ` ${name}`);
    return label;
  });
  getElement("exempt-columns").replaceChildren(...labels);
}

const getCheckboxes = () => [...getElement("exempt-columns").querySelectorAll("input")];
const findColumnIndex = (id) => getFormSettings().columns.findIndex((column, index) => id === column.id || String(id) === String(index));
const getExemptColumns = () => getCheckboxes().flatMap((box, index) => (box.checked ? [getFormSettings().columns[index]] : []));

// Show the settings of `batch`, or by default those that are in use.
function resetForm(batch = null) {
  isEditing = false;
  closedBatch = batch;
  setPreviewedAction(null);
  showLines("effect", []);
  const rule = batch?.rule ?? getRuleInUse();
  if (getElement("rule-text").value !== rule) getElement("rule-text").value = rule;
  if (!settings) return;
  createCheckboxes(getFormSettings().columns);
  const exemptIndices = getFormSettings().exempt.map(findColumnIndex);
  getCheckboxes().forEach((box, index) => (box.checked = exemptIndices.includes(index)));
}

function showChoice() {
  for (const radio of document.getElementsByName("rule")) {
    radio.checked = radio.value === getElement("rule-text").value;
    if (radio.checked) setText(getElement("command"), radio.dataset.command);
  }
  const names = settings ? getExemptColumns().map(({ name }) => name) : [];
  setText(getElement("exempt-summary"), `Exempt columns: ${names.join(", ") || "none"}`);
  setText(getElement("apply"), closedBatch ? `Prune batch ${closedBatch.number} again` : "Apply");
}

function encodeRuleAction() {
  // Without a checkbox for each of them, as before the first vector, the exempt columns stay.
  const unlistedIds = getFormSettings().exempt.filter((id) => findColumnIndex(id) < 0);
  const exempt = [...getExemptColumns().map(({ id }) => id), ...unlistedIds];
  const rule = getElement("rule-text").value;
  return JSON.stringify({ action: "rule", batchKey: settings.batchKey, rule, exempt, batchNumber: closedBatch?.number });
}

function setPreviewedAction(body) {
  previewedAction = body;
  getElement("apply").ariaDisabled = !body; // unlike `disabled`, this keeps the focus
}

// Only an action whose effect is shown can be applied.
function requestPreview() {
  editCount += 1;
  isEditing = true;
  showChoice();
  if (!document.body.matches(".can-act")) return;
  setPreviewedAction(null);
  showOutcome("");
  showLines("effect", ["Computing the effect…"]);
  clearTimeout(previewTimeoutId);
  previewTimeoutId = setTimeout(refreshPreview, 150);
}

async function refreshPreview() {
  if (!isEditing) return;
  const body = encodeRuleAction();
  const startTime = performance.now();
  const { isOk, result } = await sendRequest("preview", body);
  if (!isEditing || body !== encodeRuleAction()) return;
  showLines("effect", result);
  setPreviewedAction(isOk ? body : null);
  const delay = Math.max(MIN_PREVIEW_INTERVAL_MS, PREVIEW_COOLDOWN * (performance.now() - startTime));
  clearTimeout(previewTimeoutId);
  if (!closedBatch) previewTimeoutId = setTimeout(refreshPreview, delay); // more vectors may come
}

async function applyAction(body) {
  const initialEditCount = editCount;
  const { isOk, result } = await sendRequest("apply", body);
  showOutcome(result.join(" "), isOk);
  if (isOk && editCount === initialEditCount) resetForm(); // a slow reply must not undo a newer choice
  getElement("outcome").scrollIntoView({ block: "nearest" });
}

async function confirmAction(action, buttonText) {
  const body = JSON.stringify({ ...action, batchKey: settings.batchKey });
  const { isOk, result } = await sendRequest("preview", body);
  const dialog = getElement("confirmation");
  showLines("confirmation-text", result);
  Object.assign(getElement("confirm"), { hidden: !isOk, textContent: buttonText });
  dialog.returnValue = "";
  dialog.onclose = () => dialog.returnValue && applyAction(body);
  dialog.showModal();
}

function focusRuleForm() {
  requestPreview();
  getElement("rule-text").focus({ preventScroll: true });
  getElement("rule-form").scrollIntoView({ block: "center" });
}

async function editClosedBatch(number) {
  const { isOk, result } = await sendRequest(`batches/${number}/settings`);
  if (!isOk) return showOutcome(result.join(" "), false);
  resetForm({ ...result, number });
  focusRuleForm();
}

function exemptColumn(name) {
  if (closedBatch) resetForm();
  const checkbox = getCheckboxes()[settings.columns.findIndex((column) => column.name === name)];
  if (checkbox) checkbox.checked = true;
  focusRuleForm();
}

getElement("alternatives").onchange = (event) => {
  if (closedBatch) resetForm(); // these rows are about the open batch
  getElement("rule-text").value = event.target.value;
  requestPreview();
};
getElement("rule-form").oninput = requestPreview;
getElement("rule-form").onreset = (event) => {
  event.preventDefault();
  resetForm();
};
getElement("rule-form").onsubmit = (event) => {
  event.preventDefault();
  const body = previewedAction;
  clearTimeout(previewTimeoutId);
  if (!body) return void (isEditing && requestPreview());
  setPreviewedAction(null);
  applyAction(body);
};
getElement("start-over").onclick = () => confirmAction({ action: "reset" }, "Start over");
document.addEventListener("click", (event) => {
  const { exempt, reprune, restore } = event.target.dataset;
  if (restore) confirmAction({ action: "restore", path: restore }, "Restore");
  if (exempt) exemptColumn(exempt);
  if (reprune) editClosedBatch(Number(reprune));
});
